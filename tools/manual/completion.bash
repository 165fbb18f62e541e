# Bash completion for metaroce. The subcommands and their options come from --help.
# shellcheck shell=bash

_metaroce() {
  local cur prev words cword i choices
  _init_completion || return

  for ((i = 2; i < cword; i++)); do
    if [[ ${words[i]} == -- ]]; then
      _command_offset $((i + 1))
      return
    fi
  done

  if ((cword == 1)); then
    choices="--help --version $("$1" --help | awk '/^  [a-z]/ { print $1 }')"
  elif [[ $prev == --dev ]]; then
    _available_interfaces
    return
  elif [[ $cur == -* ]]; then
    choices=$("$1" "${words[1]}" --help 2>/dev/null | grep -E '^  -' | grep -oE -- '--[a-z][a-z0-9-]*')
  elif [[ ${words[1]} == @(ping|doctor) ]]; then
    _known_hosts_real -- "$cur"
    return
  else
    _filedir
    return
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
} && complete -F _metaroce metaroce
