"""A test fabric on one machine, made of network namespaces. See docs/lab.md."""

from metaroce.lab.fabric import Fabric
from metaroce.lab.host import Host
from metaroce.lab.link import Conditions, Link
from metaroce.lab.namespaces import Unavailable
from metaroce.lab.process import Failed, Process

__all__ = ["Conditions", "Fabric", "Failed", "Host", "Link", "Process", "Unavailable"]
