"""The .deb and the wheel, and the deployment page, on machines that lack the checkout."""

import contextlib
import json
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest
from conftest import CLUSTERS, WATCHDOG, new_directory
from harness.cluster import REPOSITORY
from harness.files import MIB, opened
from harness.libweft import BUILD
from harness.machines import Machines
from harness.processes import run, within

pytestmark = [pytest.mark.root, pytest.mark.slow, pytest.mark.limit(300),
              pytest.mark.unsanitized("the package is of a plain build")]

CASES = Path(__file__).with_name("cases") / "run.py"
DRIVES = ("/nvme0", "/nvme1")
TEN = "mgmt1 mgmt2 mgmt3 meta1 meta2 store1 store2 store3 client1 client2".split()

# Four ranks write a checkpoint with fsync, and it is read back through another mount.
MAIN_JOB = """
head -c 40M /dev/urandom > /tmp/weights
for rank in 0 1 2 3; do
    dd if=/tmp/weights of={0}/rank$rank bs=1M skip=$((10 * rank)) count=10 conv=fsync status=none &
done
wait
cat {1}/rank? | cmp - /tmp/weights
"""

SCRAPE = """
import sys, urllib.request
assert b"weft_build_info" in urllib.request.urlopen(f"http://{sys.argv[1]}/metrics").read()
"""


def steps_of_the_page():
    """(hosts, script) for each "# On HOSTS:" in the page's blocks."""
    page = (REPOSITORY / "docs/deployment.md").read_text()
    steps = re.findall(r"^# On (.*):\n((?:[^#`].*\n)+)", page, re.M)
    return [(TEN if hosts == "every host" else hosts.split(), script) for hosts, script in steps]


def installs(script):
    return script.startswith("apt-get install")


@pytest.fixture(scope="module")
def package(request):
    if request.config.getoption("--local"):
        pytest.skip("needs Weft, not a local directory")
    directory = new_directory(request.config)
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", directory)
    (made,) = directory.glob("weft_*.deb")
    return made


@pytest.fixture(scope="module")
def installed(request, package):
    with contextlib.closing(Machines(package.parent, request.config.stash[WATCHDOG].watch)) as made:
        made.make_image(package, "".join(script for _, script in steps_of_the_page()
                                         if installs(script)))
        yield made
    shutil.rmtree(package.parent)


@pytest.fixture
def machines(request, installed):
    request.node.stash[CLUSTERS].append((installed, installed.logs()))
    return installed


def await_healthy(machines, name):
    def status():
        return json.loads(machines.on(name, "weft status --json", expect=None))

    assert within(60, lambda: status()["healthy"], 0.5), machines.on(name, "weft status", None)
    return status()["services"]


def traffic(machines, name):
    """Bytes so far, in each direction of each of two interfaces."""
    return [int(machines.file(name, f"/sys/class/net/{link}/statistics/{way}_bytes").read_text())
            for link in ("eth0", "eth1") for way in ("rx", "tx")]


def test_the_page_gives_ten_hosts_that_pass_the_shared_cases(machines):
    machines.add_named({name: {"first": f"10.1.0.{number}/24", "second": f"10.1.1.{number}/24"}
                        for number, name in enumerate(TEN, 1)}, DRIVES)
    for hosts, script in steps_of_the_page():
        if not installs(script):
            machines.on_each(hosts, script)

    services = await_healthy(machines, "mgmt1")
    assert [service["role"] for service in services] == \
        ["coordinator"] * 3 + ["meta"] * 4 + ["storage"] * 3 + ["etcd"] * 3
    holders = {(service["shard"], service["address"].partition(":")[0]) for service in services
               if service["role"] == "meta"}
    assert holders == {(shard, host) for shard in (0, 1) for host in ("10.1.0.4", "10.1.0.5")}
    assert sorted(target["id"] for service in services
                  for target in service.get("targets", ())) == list(range(6))
    assert len(await_healthy(machines, "client1")) == 10  # It has no key for etcd.
    assert "bad certificate" in machines.on(
        "client1", "openssl s_client -quiet -connect mgmt1:7401", expect=1)

    # Without this order, a shutdown may take the network from under the mount.
    assert re.search(r"^After=.*network-online\.target", machines.on("client1", """
        cd $(mktemp -d); /usr/lib/systemd/system-generators/systemd-fstab-generator $PWD $PWD $PWD
        cat mnt-weft.mount"""), re.M)

    listed = json.loads(machines.on("client1", "weft metrics --json"))
    addresses = {address for group in listed for address in group["targets"]}
    assert len(addresses) == 11  # The services, and this host's mount.
    for address in addresses:
        machines.on("mgmt2", f"/usr/bin/python3 -c {shlex.quote(SCRAPE)} {address}")

    # Each client moves a fair share through each of its interfaces, both ways.
    for writer, reader in (("client1", "client2"), ("client2", "client1")):
        machines.on(writer, f"weft setstripe -c -1 -S 1M /mnt/weft/{writer}\n"
                            f"dd if=/dev/urandom of=/mnt/weft/{writer} bs=1M count=48 conv=fsync")
        machines.on(reader, f"cat /mnt/weft/{writer} > /dev/null")
    for name in ("client1", "client2"):
        assert min(traffic(machines, name)) > 8 * MIB

    a, b = (f"{machines.root(name)}/mnt/weft" for name in ("client1", "client2"))
    report = machines.outside(shlex.join([sys.executable, "-B", str(CASES), a, b]))
    assert report.endswith("31 passed, 0 failed\n")

    # No host is needed: here go a coordinator, a member of etcd, and a copy of each shard.
    digest = machines.on("client1", "md5sum /mnt/weft/client2")
    machines.on_each(["mgmt1", "meta1", "store1"], "weft down /etc/weft")
    machines.on("client1", "umount /mnt/weft; mount -a; mount -a")
    assert machines.on("client1", "md5sum /mnt/weft/client2") == digest
    assert machines.on("client1", "grep -c fuse.weft /proc/mounts") == "1\n"
    machines.on_each(["client1", "client2"], "umount /mnt/weft")
    machines.on_each(TEN[:8], "weft down /etc/weft")


def test_two_hosts_work_over_ipv6_with_fixed_ports_and_mount_options(machines):
    machines.add_named({"one": {"six": "fd00:1::1/64"}, "two": {"six": "fd00:1::2/64"}}, DRIVES)
    machines.on("one", "weft init --coordinator fd00:1::1 --network fd00:1::/64\n"
                       "weft join coordinator; weft join meta /nvme0 --port 7410\n"
                       "tar -C /etc -c weft | ssh two tar -C /etc -x")
    # That config lists a server of the other host, with the same directory.
    assert "belongs on one" in machines.on("two", "weft meta /etc/weft --id 0", expect=1)
    machines.on("two", "weft join storage /nvme0 /nvme1 --port 7410")
    assert [service["address"] for service in await_healthy(machines, "two")] == \
        ["[fd00:1::1]:7400", "[fd00:1::1]:7410", "[fd00:1::2]:7410"]

    machines.on("one", "mkdir /a /b; mount -t weft /etc/weft/cluster.toml /a; mkdir /a/run\n"
                       "mv /etc/weft/keys /root/keys\n"
                       "mount -t weft -o ro,subdir=/run,key=/root/keys/client.key /etc/weft /b\n"
                       "mv /root/keys /etc/weft/keys")
    machines.on("one", MAIN_JOB.format("/a/run", "/b"))
    assert "Read-only" in machines.on("one", "touch /b/new", expect=1)
    assert '"noexec"' in machines.on("one", "mount -t weft -o noexec /etc/weft /mnt", expect=1)
    assert "absent" in machines.on("one", "mount -t weft /absent /mnt", expect=32)
    machines.on("one", "umount /a /b")
    machines.on_each(["one", "two"], "weft down /etc/weft")


def test_a_name_that_leads_to_loopback_is_refused(machines):
    machines.add("lonely")
    error = machines.on("lonely", "echo 127.0.1.1 lonely > /etc/hosts\n"
                                  "weft init --coordinator lonely; weft join coordinator", expect=1)
    assert "127.0.1.1" in error and "/etc/hosts" in error


def test_an_ordinary_user_runs_the_main_job_and_python_installs(machines):
    machines.add("desk")
    source = machines.file("desk", "/srv/weft")
    shutil.copytree(REPOSITORY / "client/python", source / "client/python")
    machines.on("desk", "useradd --create-home user; chown -R user /srv/weft")

    def as_user(script):
        return machines.on("desk", f"runuser --login user -c {shlex.quote('set -e; ' + script)}"
                                   " --shell /bin/bash")

    as_user("weft up lab --servers 2 --provider tcp; weft mount lab/cluster.toml second\n"
            + MAIN_JOB.format("lab/mnt", "second"))
    as_user("""
        (cd /srv/weft; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a)
        pip='/usr/bin/python3 -m pip --disable-pip-version-check'
        offline='--no-index --no-build-isolation'
        $pip wheel $offline /srv/weft/client/python
        $pip install $offline --target from-wheel weft-*-py3-none-any.whl
        $pip install $offline --target from-git 'git+file:///srv/weft#subdirectory=client/python'
        """)
    reading = ("import weft; data = bytearray(10 << 20); file = weft.open('second/rank0');"
               "file.read_into(data, 0); assert data == open('/tmp/weights', 'rb').read(10 << 20)")
    project = REPOSITORY / "client/python"
    modules = [path.relative_to(project) for path in project.glob("weft/**/*.py")]
    for place in ("from-wheel", "from-git"):
        as_user(f"PYTHONPATH={place} /usr/bin/python3 -c {shlex.quote(reading)}")
        assert all(machines.file("desk", f"/home/user/{place}/{path}").exists() for path in modules)
    as_user("fusermount3 -u second; weft down lab")


def test_the_package_names_every_library_and_describes_every_command(machines, package):
    machines.add("shelf")
    depends = set(re.split("[ ,\n]", run("dpkg-deb", "--field", package, "Depends")))
    assert depends >= {"fuse3", "libcurl4", "libfabric1", "libfuse3-3", "libmicrohttpd12",
                       "liburing2", "openssl"}
    assert "weft.h" in machines.on("shelf", "pkg-config --exists weft; ls /usr/include/weft.h")
    monitoring = {path.name for path in REPOSITORY.glob("tools/monitoring/*")}
    assert monitoring == {path.name for path in
                          machines.file("shelf", "/usr/share/weft/monitoring").glob("*")}

    overview = machines.on("shelf", "weft --help").partition("Examples")[0]
    commands = re.findall(r"^  (\w+) ", overview, re.M)
    pages = machines.on("shelf", "zcat /usr/share/man/man?/*weft*").replace("\\-", "-")
    assert set(re.findall(r"^\.TH (\S+)", pages, re.M)) == \
        {"weft", "mount.weft", *(f"weft-{command}" for command in commands)}
    assert machines.on("shelf", "for page in /usr/share/man/man?/*weft*; do\n"
                                "zcat $page | groff -man -ww -z -Tutf8; done") == ""
    assert "--network CIDR" in machines.on("shelf", "LC_ALL=C man weft init")

    def complete(*words):
        return machines.on("shelf", f"""
            source /usr/share/bash-completion/completions/weft
            COMP_WORDS=(weft {shlex.join(words)}) COMP_CWORD={len(words)}
            _weft weft "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}"
            """).split()

    assert complete("") == commands
    assert complete("join", "s") == ["storage"]
    assert complete("join", "storage", "--po") == ["--pool", "--port"]
    assert complete("join", "storage", "--port", "") == []
    offered = machines.on("shelf", """zsh -fc '
        _arguments() print -l -- $@
        autoload _weft; words=(weft join "") CURRENT=3; _weft'""")
    assert "*--pool[" in offered and "(coordinator meta storage)" in offered


def test_join_hands_its_services_to_systemd(machines):
    """A script stands in for systemctl: it runs a unit's own command, and expects its word."""
    machines.add("booted", drives=["/nvme0"])
    units = "weft-{coordinator,etcd,meta,storage}@0.service"
    systemctl = machines.file("booted", "/usr/local/bin/systemctl")
    systemctl.write_text("""#!/bin/bash
        if [[ $1 != start ]]; then SYSTEMD_OFFLINE=1 exec /usr/bin/systemctl "$@"; fi
        id=${2#*@}
        NOTIFY_SOCKET=/run/notify $(sed -n "s/%i/${id%.*}/; s/^ExecStart=//p" \\
            /usr/lib/systemd/system/${2%@*}@.service) &>/dev/null &
        """)
    systemctl.chmod(0o755)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, \
            opened(machines.file("booted", "/run")) as folder:
        notices.bind(f"/proc/self/fd/{folder}/notify")  # The whole path is too long for a socket.
        machines.on("booted", "mkdir -p /run/systemd/system; weft init --coordinator 127.0.0.1")
        for words in ("coordinator", "storage '/nvme0/100% \"full\"'"):
            joined = json.loads(machines.on("booted", f"weft join --json {words}"))
            assert notices.recv(100) == b"READY=1"
            assert machines.on("booted", f"systemctl is-enabled {joined['unit']}") == "enabled\n"
    assert machines.on("booted", f"systemd-analyze verify {units}") == ""
    assert 'RequiresMountsFor: /nvme0/100% "full"' in machines.on(
        "booted", "SYSTEMD_LOG_LEVEL=debug systemd-analyze verify weft-storage@0.service")
    machines.on("booted", "weft down /etc/weft; dpkg --remove weft; test -f /etc/weft/cluster.toml")
