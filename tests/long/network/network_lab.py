"""Machines that are network namespaces, joined by a switch that is one too."""

import contextlib
import re
import subprocess

from pool import PATIENCE

# The machine's name leads to its dead end, as does its default route. Nothing answers for DNS.
SET_UP = """
ip link set lo up
ip link add dead0 type veth peer name dead1
ip link set dead0 up
ip link set dead1 up
ip address add {dead_end} dev dead0
ip {family} route add default dev dead0
[ {family} = -4 ] || ip address delete 127.0.0.1/8 dev lo
hostname {name}
echo "{dead_address} {name}" >{name}.hosts
echo "nameserver ::1" >{name}.resolv.conf
echo "hosts: files dns" >{name}.nsswitch.conf
for file in hosts resolv.conf nsswitch.conf; do mount --bind {name}.$file /etc/$file; done
"""
RULES = """
table {family} fault {{
    chain rules {{
        type filter hook {hook} priority 0
        {rules}
    }}
}}
"""


class Namespace:
    def __init__(self, stack, folder, script):
        argv = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", f"{script}\necho; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(argv, cwd=folder, **pipes))
        stack.callback(holder.kill)
        assert holder.stdout.readline(), "cannot make a network namespace"
        self.pid = holder.pid
        spaces = ["--net", "--mount", "--uts"]
        self.enter = ["nsenter", f"--target={self.pid}", *spaces, f"--wdns={folder}"]

    def run(self, *argv, **options):
        argv = [*self.enter, *map(str, argv)]
        return subprocess.check_output(argv, text=True, timeout=PATIENCE, **options)

    def ip(self, words):
        return self.run("ip", *words.split())

    @contextlib.contextmanager
    def filtering(self, family, hook, rules):
        """Each rule has a counter, and must have caught a packet by the end."""
        table = RULES.format(family=family, hook=hook, rules="\n".join(rules))
        self.run("nft", "--file", "-", input=table)
        try:
            yield
            listing = self.run("nft", "list", "table", family, "fault")
            counts = re.findall(r"counter packets (\d+)", listing)
            assert len(counts) == len(rules) and "0" not in counts, listing
        finally:
            self.run("nft", "delete", "table", family, "fault")


class Machine(Namespace):
    def __init__(self, stack, folder, name, number, is_ipv6):
        self.address = f"2001:db8::{number}" if is_ipv6 else f"192.0.2.{number}"
        self.interface = f"nic{number}{name}"
        self.port = f"to-{name}"
        self.suffix = "/64 nodad" if is_ipv6 else "/24"
        dead = f"2001:db8:dead::{number}" if is_ipv6 else f"198.51.100.{number}"
        words = {"name": name, "dead_address": dead, "dead_end": dead + self.suffix}
        super().__init__(stack, folder, SET_UP.format(family="-6" if is_ipv6 else "-4", **words))

    def connections(self, condition):
        """The local and the remote port of each TCP connection to another machine."""
        lines = self.run("ss", "-Htn", "state", "established", condition).splitlines()
        ends = [[end.rsplit(":", 1) for end in line.split()[2:4]] for line in lines]
        return [(near[1], far[1]) for near, far in ends if near[0] != far[0]]

    def throttle(self, rate):
        limit = ["tbf", "rate", rate, "burst", "32k", "latency", "50ms"]
        self.run("tc", "qdisc", "add", "dev", self.interface, "root", *limit)

    def resetting(self, connections):
        """Answers packets that arrive on those with a reset. Its own end is not told."""
        pairs = ", ".join(f"{near} . {far}" for near, far in connections)
        rule = f"tcp dport . tcp sport {{ {pairs} }} counter reject with tcp reset"
        return self.filtering("inet", "input", [rule])


class Switch(Namespace):
    def __init__(self, stack, folder, is_ipv6):
        super().__init__(stack, folder, "ip link add switch up type bridge mcast_snooping 0")
        self.stack, self.folder, self.is_ipv6 = stack, folder, is_ipv6
        self.machines = {}

    def plug_in(self, name):
        machine = Machine(self.stack, self.folder, name, len(self.machines) + 1, self.is_ipv6)
        self.ip(f"link add {machine.port} type veth peer {machine.interface} netns {machine.pid}")
        self.ip(f"link set {machine.port} master switch up")
        machine.ip(f"address add {machine.address}{machine.suffix} dev {machine.interface}")
        machine.ip(f"link set {machine.interface} up")
        self.machines[name] = machine
        return machine

    def dropping(self, *matches):
        """Packets vanish on the way, so that neither end is told."""
        return self.filtering("bridge", "forward", [f"{match} counter drop" for match in matches])
