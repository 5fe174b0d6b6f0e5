"""Isolating a command from the network, and tracing the addresses that it uses."""

import ipaddress
import re
import shutil
import subprocess

_TRACED_CALLS = "trace=connect,bind,sendto,sendmsg,sendmmsg"
_CALL_PATTERN = re.compile(
    r'(\w+)\(.*sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
)
_DNS_PORT = "53"


def get_isolation_prefix():
    """Return a command prefix that leaves only loopback, or [] if namespaces are unavailable.

    strace still records the attempts to use other addresses.
    """
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
    if not shutil.which("unshare"):
        return []
    result = subprocess.run([*prefix, "true"], capture_output=True)
    return prefix if result.returncode == 0 else []


def get_tracing_prefix(trace_path):
    """Return a command prefix that isolates it, and writes its socket calls to `trace_path`."""
    prefix = get_isolation_prefix()
    if shutil.which("strace"):
        prefix += ["strace", "--follow-forks", "--seccomp-bpf", "-qq", "-s0"]
        prefix += ["-e", _TRACED_CALLS, "-o", trace_path]
    return prefix


def find_external_calls(trace_path):
    """Return the (system call, port, host) of each DNS query and non-loopback address."""
    calls = set(_CALL_PATTERN.findall(trace_path.read_text()))
    assert {"bind", "connect"} <= {name for name, _, _ in calls}
    return {
        (name, port, host)
        for name, port, host in calls
        if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback or port == _DNS_PORT
    }
