"""usage: generate.py LOWDOWN COMMAND FOLDER SETTINGS.md PAGE.N.md...

Makes the manual pages and the commented settings file from the command's --help and the Markdown docs.
"""

import os
import re
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

# | `key` | default | allowed | meaning |
SETTING = re.compile(r"^\| `(\w+)` \| (.+?) \| (.+?) \| (.+) \|$", re.MULTILINE)
LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")


def output_of(*argv: str, text: str = "") -> str:
    # A wide terminal keeps each paragraph of a help text on one line.
    environment = {**os.environ, "COLUMNS": "1000", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}
    return subprocess.check_output(argv, input=text, encoding="utf-8", env=environment)


def literal(text: str) -> str:
    return re.sub(r"([*_`\[\]<>|])", r"\\\1", text)


def help_as_markdown(text: str) -> Iterator[str]:
    """CLI11 and argparse both indent a term, and put its meaning after a gap or on the next line."""
    for line in re.sub(r"\n {3,}", "  ", text).splitlines():
        if line.startswith("  "):
            term, _, meaning = line.strip().partition("  ")
            if not term.startswith("-h,"):
                yield f"**{literal(term)}**\n: {literal(meaning.strip())}"
        elif line.lower().startswith("usage: "):
            yield f"**{literal(line.partition(' ')[2])}**"
        elif line and line.lower() not in ("options:", "positionals:", "positional arguments:"):
            yield literal(line[0].upper() + line[1:])


def command_page(command: str) -> str:
    parts = []
    for name in re.findall(r"^  ([\w-]+)", output_of(command, "--help"), re.MULTILINE):
        parts += [f"## {name}", *help_as_markdown(output_of(command, name, "--help"))]
    frame = Path(__file__).with_name("metaroce.1.md").read_text("utf-8")
    return frame.replace("@SUBCOMMANDS@", "\n\n".join(parts))


def settings_page(docs: str) -> str:
    """The tables are too wide for a terminal, and become lists."""
    body = SETTING.sub(r"**\1**\n: \4 Default: \2. Allowed: \3.\n", docs.partition("\n")[2])
    body = re.sub(r"^\|.*\n", "", body, flags=re.MULTILINE)
    head = "# NAME\n\nmetaroce.toml - the settings of MetaRoCE\n\n# DESCRIPTION\n"
    return f"{head}{body}\n# SEE ALSO\n\n**metaroce**(1)\n"


def settings_file(docs: str, command: str) -> Iterator[str]:
    listing = output_of(command, "config", "--defaults")
    defaults = dict(re.findall(r"^(\w+) = (.*?) +# default$", listing, re.MULTILINE))
    yield "# The settings of MetaRoCE, each at its default. To change one, take away the # before it."
    yield "# `metaroce config` shows what is in force. metaroce.toml(5) also describes profiles."
    for line in docs.splitlines():
        if line.startswith("## "):
            yield f"\n### {line[3:]}"
        elif row := SETTING.match(line):
            key, _, allowed, meaning = row.groups()
            text = f"{meaning.replace('`', '')} Allowed: {allowed}."
            yield "\n" + textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ")
            yield f"#{key} = {defaults[key]}"


def main(lowdown: str, command: str, folder: str, settings: str, *calls: str) -> None:
    docs = LINK.sub(r"\1", Path(settings).read_text("utf-8"))
    pages = {"metaroce.1": command_page(command), "metaroce.toml.5": settings_page(docs)}
    for path in map(Path, calls):
        pages[path.stem] = re.sub(r"\A---\n.*?\n---\n", "", path.read_text("utf-8"), flags=re.DOTALL)

    date = time.strftime("%Y-%m-%d", time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time()))))
    source = output_of(command, "--version").strip()
    for file, markdown in pages.items():
        name, _, section = file.rpartition(".")
        head = f"title: {name.upper()}\nsection: {section}\ndate: {date}\nsource: {source}\n\n"
        options = ["-s", "-Tman", "--parse-no-intraemph", "--out-no-smarty"]
        page = Path(folder, f"man{section}", file)
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(output_of(lowdown, *options, text=head + markdown), "utf-8")
        # A page that describes several calls is found under each name.
        names = markdown.partition("# NAME")[2].partition(" - ")[0]
        for other in set(names.replace(",", " ").split()) - {name}:
            page.with_name(f"{other}.{section}").symlink_to(file)
    Path(folder, "config.toml").write_text("\n".join(settings_file(docs, command)) + "\n", "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
