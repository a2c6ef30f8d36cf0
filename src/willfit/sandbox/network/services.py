"""The services that ordinary programs call without being asked to, and can be known by name."""

import re

from willfit.sandbox.network.rules import Endpoint

# The C library asks these for the names of hosts, which --offline must stop, and of users.
HOST_LOOKUP = re.compile(
    r"(/var)?/run/(nscd/socket|systemd/resolve/io\.systemd\.Resolve|avahi-daemon/socket)"
)
USER_LOOKUP = re.compile(
    r"(/var)?/run/(systemd/userdb/[^/]+|nslcd/socket|samba/winbindd/pipe)|/var/lib/sss/pipes/nss"
)
# Libraries try the screen, sound, the desktop's bus, the system log and fast interconnects, and do
# without them.
OPTIONAL = re.compile(
    r"@?/tmp/\.(X11|ICE)-unix/\w+|@/tmp/dbus-.*|(/var)?/run/(dbus/system_bus_socket|systemd/notify"
    r"|systemd/journal/[\w-]+|user/\d+/(bus|wayland-\d+|pulse/native|pipewire-\d+|at-spi/bus\w*))"
    r"|/dev/(log|kmsg|kfd|knem|xpmem|gdrdrv|cxi\d+|hfi1\w*|(dri|snd|input|cpu|infiniband)/.+)"
)
# Logs, metrics and traces go to these ports, and no answer comes back.
_ONE_WAY_PORTS = {
    "syslog": 514, "Graphite": 2003, "Graphite's pickles": 2004, "Jaeger": 6831, "StatsD": 8125,
    "GELF": 12201, "Fluentd": 24224,
}  # fmt: skip


def is_one_way(endpoint: Endpoint) -> bool:
    return endpoint.port in _ONE_WAY_PORTS.values()
