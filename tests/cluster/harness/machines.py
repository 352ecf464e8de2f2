"""Whole machines made of namespaces: each has its own name, network, root filesystem and drives.

They lie in a mount and a PID namespace of their own, over a private copy-on-write view of this
machine's root. So nothing is installed here, and no process or mount outlives them.
"""

import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.cluster import REPOSITORY

PATH = "/usr/local/bin:/usr/sbin:/usr/bin"

# Stands in for ssh on every machine. Entering the mount namespace again leaves the chroot.
SSH = f"""#!/bin/sh
home={{top}}/$1
shift
exec nsenter --mount=/proc/1/ns/mnt nsenter --net="$home/net" --uts="$home/uts" \\
    chroot "$home/root" env -i -C /root PATH={PATH} HOME=/root bash -eo pipefail -c "$*"
"""

BOOT = """
mkdir -p $home/upper $home/work $home/root
touch $home/net $home/uts
unshare --net=$home/net --uts=$home/uts sh -c "hostname $name; ip link set lo up"
mount -t overlay root -o lowerdir=$lower,upperdir=$home/upper,workdir=$home/work $home/root
cd $home/root
mount -t proc proc proc
nsenter --net=$home/net mount -t sysfs sys sys
for private in dev run tmp var/lib/apt/lists; do mount -t tmpfs -o mode=755 tmp $private; done
chmod 1777 tmp
if [ -d ".$checkout" ]; then mount -t tmpfs tmp ".$checkout"; fi
mkdir -m 1777 dev/shm
ln -s /proc/self/fd dev/fd
for device in null zero random urandom fuse; do
    cp -a /dev/$device dev/
    chmod 666 dev/$device
done
"""


class Machines:
    def __init__(self, directory, watch):
        self._directory, self._top = directory, directory / "machines"
        self._top.mkdir()
        self._names = []
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc",
             "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        watch("mount", self._holder.pid)
        assert self._holder.stdout.readline(), "cannot make the namespaces"
        self.outside(f"mount -t tmpfs -o mode=755 machines {self._top}")
        ssh = self._reach(self._top / "ssh")
        ssh.write_text(SSH.format(top=self._top))
        ssh.chmod(0o755)

    def close(self):
        self._holder.communicate()

    def _reach(self, path):
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def root(self, name):
        """As outside() sees it."""
        return self._top / name / "root"

    def file(self, name, path):
        """As the test sees it."""
        return self._reach(f"{self.root(name)}{path}")

    def outside(self, script, expect=0):
        """Run a script beside the machines, where their switches are, and return all it printed."""
        __tracebackhide__ = True
        spaces = f"/proc/{self._holder.pid}/ns"
        done = subprocess.run(
            ["nsenter", f"--mount={spaces}/mnt", f"--net={spaces}/net",
             f"--pid={spaces}/pid_for_children", "bash", "-ec", script], stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert expect in (None, done.returncode), \
            f"{script}\nexited {done.returncode}:\n{done.stdout}"
        return done.stdout

    def on(self, name, script, expect=0):
        return self.outside(f"{self._top}/ssh {name} {shlex.quote(script)}", expect)

    def on_each(self, names, script):
        """All at once."""
        with ThreadPoolExecutor(len(names)) as pool:
            return list(pool.map(lambda name: self.on(name, script), names))

    def _boot(self, name, lower):
        self.outside(f"name={name} home={self._top / name} lower={lower} "
                     f"checkout={shlex.quote(str(REPOSITORY))}\n{BOOT}")

    def make_image(self, package, script):
        """Run the script beside the package, on the machine that all others are cloned from."""
        self._boot("image", "/")
        self.outside(f"cp {package} {self.root('image')}/root\n"
                     f"cp {self._top}/ssh {self.root('image')}/usr/local/bin")
        self.on("image", script)
        self.outside(f"umount --recursive {self.root('image')}")

    def add(self, name, addresses=None, drives=()):
        """Addresses are by the name of their switch, and have a prefix."""
        self._boot(name, f"{self._top}/image/upper:/")
        self._names.append(name)
        lines, net = [], self._top / name / "net"
        for number, (switch, address) in enumerate((addresses or {}).items()):
            lines += [f"ip link show {switch} || ip link add {switch} up type bridge",
                      f"ip link add {name}-{number} master {switch} up type veth "
                      f"peer eth{number} netns {net}",
                      f"nsenter --net={net} ip address add {address} dev eth{number}"
                      + " nodad" * (":" in address),
                      f"nsenter --net={net} ip link set eth{number} up"]
        for drive in drives:
            disk, place = self._directory / f"{name}-{drive[1:]}", f"{self.root(name)}{drive}"
            lines += [f"mkdir -p {disk}/lost+found {place}", f"mount --bind {disk} {place}"]
        self.outside("\n".join(lines))

    def add_named(self, addresses, drives=()):
        """Machines that know each other's names, which lead to their first addresses."""
        table = "127.0.0.1 localhost\n" + "".join(
            f"{next(iter(own.values())).partition('/')[0]} {name}\n"
            for name, own in addresses.items())
        for name, own in addresses.items():
            self.add(name, own, drives)
            self.file(name, "/etc/hosts").write_text(table)

    def logs(self):
        return {f"{name}/{path.name}": path.read_text(errors="replace") for name in self._names
                for path in sorted(self.file(name, "/var/log/weft").glob("*"))}
