import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketbench.android import adb, discovery
from pocketbench.android.adb import Listing, connect, parse_listings
from pocketbench.android.hardware import (
    CPUS,
    core_choices,
    core_mask,
    parse_clusters,
    parse_hardware,
    parse_sensors,
)
from pocketbench.errors import PocketError

WIRELESS = "adb-TEST (2)._adb-tls-connect._tcp"
DEVICE_LIST = f"""* daemon not running; starting now at tcp:5037
* daemon started successfully
List of devices attached
{WIRELESS} device product:p model:Phone_A device:d transport_id:1\r
TEST                   device usb:1-1 product:p model:Phone_A device:d transport_id:2
LOCKED                 unauthorized usb:1-2 transport_id:3
10.0.0.7:5555          offline transport_id:4
NORULE                 no permissions (missing udev rules?); see [help] usb:1-3 transport_id:5
0123456789ABCDEF       device usb:1-4 transport_id:6
0123456789ABCDEF       device usb:1-5 transport_id:7
"""
BOOT_IDS = {1: "a", 2: "a", 6: "b", 7: "c"}


@pytest.fixture
def phones(monkeypatch):
    """The list above, with each phone answering only its boot id."""
    monkeypatch.setattr(discovery, "listings", lambda _: parse_listings(DEVICE_LIST))
    monkeypatch.setattr(
        adb.Link, "shell", lambda link, _: f"boot_id:{BOOT_IDS[link._device._transport_id]}"
    )
    return discovery.list_phones(connect(None))


def serials(phones):
    return [phone.serial for phone in phones]


def test_serials_stay_whole_and_each_phone_appears_once(phones):
    assert {phone.serial: phone.other_serials for phone in phones} == {
        "TEST": [WIRELESS],
        "LOCKED": [],
        "10.0.0.7:5555": [],
        "NORULE": [],
        "0123456789ABCDEF#6": ["0123456789ABCDEF"],
        "0123456789ABCDEF#7": ["0123456789ABCDEF"],
    }
    assert serials(discovery.choose(phones, [WIRELESS, "TEST"])) == ["TEST"]


def test_each_state_gets_advice(phones):
    problems = {phone.serial: phone.problem for phone in phones if phone.problem}
    assert "accept the USB debugging prompt" in problems.pop("LOCKED")
    assert "adb reconnect" in problems.pop("10.0.0.7:5555")
    assert "udev" in problems.pop("NORULE")
    assert not problems


@pytest.mark.parametrize("wanted", ["android", "0123456789ABCDEF", "absent"])
def test_an_unclear_choice_asks_for_a_device(phones, wanted):
    with pytest.raises(PocketError, match=r"--device.*'0123456789ABCDEF#7'"):
        discovery.choose(phones, [wanted])


def test_no_phone():
    with pytest.raises(PocketError, match="USB debugging"):
        discovery.choose([], ["all"])


@given(
    st.from_regex(r"[\w.:()-]+( \(\d\)[\w.-]+)?", fullmatch=True),
    st.sampled_from(["device", *discovery.ADVICE]),
    st.integers(1, 10**6),
)
def test_any_serial_survives_the_listing(serial, state, transport):
    line = f"{serial:22} {state} model:device device:host transport_id:{transport}\n"
    assert parse_listings(line) == [Listing(serial, state, transport)]


@pytest.mark.parametrize("address", ["farm", "farm:port", "farm:70000", "localfilesystem:/tmp/adb"])
def test_a_bad_server_address(address):
    with pytest.raises(PocketError, match="HOST:PORT"):
        connect(address)


def layout(cores):
    return parse_clusters(
        "".join(
            f"{CPUS}/cpu{n}/cpu_capacity:{capacity}\n{CPUS}/cpu{n}/cpufreq/cpuinfo_max_freq:{khz}\n"
            for n, (capacity, khz) in enumerate(cores)
        )
    )


@pytest.mark.parametrize(
    ("sizes", "threads", "masks"),
    [
        ((4, 4), 1, ["f0"]),
        ((4, 4), 4, ["f0"]),
        ((4, 4), 5, []),
        ((4, 3, 1), 1, ["80", "f0"]),
        ((4, 3, 1), 2, ["f0"]),
        ((8,), 1, []),
    ],
)
def test_masks(sizes, threads, masks):
    # The little cores are clocked highest here, so only their capacity gives them away.
    cores = [(300 * rank + 1, 2000 - rank) for rank, size in enumerate(sizes) for _ in range(size)]
    assert list(map(core_mask, core_choices(layout(cores), threads))) == masks


@given(st.lists(st.integers(1, 4), min_size=1, max_size=12), st.integers(1, 12))
def test_a_mask_never_prefers_a_slower_core(speeds, threads):
    for cores in core_choices(layout([(speed, speed) for speed in speeds]), threads):
        left_out = [speed for core, speed in enumerate(speeds) if core not in cores]
        assert len(cores) >= threads
        assert min(speeds[core] for core in cores) > max(left_out)


@given(st.text())
def test_what_cannot_be_read_is_unknown(text):
    assert parse_sensors(f"Can't find service: {text!r}").celsius is None
    assert parse_hardware(repr(text)).soc == "unknown"


def test_sensors():
    report = "  level: 128\n  scale: 255\n  voltage: 4100\n  temperature: 312\nThermal Status: 2\n"
    sensors = parse_sensors(report)
    assert (sensors.battery_percent, sensors.celsius, sensors.thermal_status) == (50, 31.2, 2)
    assert parse_sensors("  temperature: 0\n").celsius is None
