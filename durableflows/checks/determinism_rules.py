"""What workflow code must not do, and what to write instead."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    id: str
    problem: str
    hint: str
    calls: str = ""  # matches the dotted names of the functions that break it


CLOCK = Rule(
    "W101",
    "gives another time on every replay",
    "Use durableflows.now().",
    r"datetime\.(datetime\.(now|utcnow|today)|date\.today)|django\.utils\.timezone\.now"
    r"|time\.(time|monotonic|perf_counter|process_time)(_ns)?|(arrow|pendulum)(\.api)?\.(now|utcnow|today)",
)
SLEEP = Rule(
    "W102",
    "holds a thread, and sleeps again on every replay",
    "Use durableflows.sleep().",
    r"time\.sleep|asyncio(\.tasks)?\.sleep",
)
RANDOM = Rule(
    "W103",
    "gives another value on every replay",
    "Use durableflows.random(), or random.Random(durableflows.random()) for more. Make secrets in a @step.",
    r"random\.(?!Random\b)[a-z_]+|random\.SystemRandom\.\w+|secrets\.(token_\w+|choice|rand\w+)"
    r"|(os|posix)\.urandom|django\.utils\.crypto\.get_random_string",
)
UUID = Rule("W104", "gives another id on every replay", "Use durableflows.uuid4().", r"uuid\.uuid[14678]")
NETWORK = Rule(
    "W105",
    "reaches the outside world again on every replay",
    "Move it into a @step.",
    r"(requests|httpx|urllib3|aiohttp)(\.\w+)*\.(get|post|put|patch|delete|head|options|request|send|stream)"
    r"|urllib\.request\.(urlopen|urlretrieve)|http\.client\.HTTPS?Connection|smtplib\.SMTP(_SSL)?"
    r"|socket\.(socket|create_connection|gethostbyname|getaddrinfo)"
    r"|subprocess\.(run|call|check_call|check_output|getoutput|Popen)|(os|posix)\.(system|popen)"
    r"|django\.core\.mail\.(send_mail|send_mass_mail|mail_admins|mail_managers|message\.\w+\.send)"
    r"|django\.core\.cache\.cache\.\w+",
)
FILE = Rule(
    "W106",
    "uses a file, which may differ on replay or on another worker",
    "Move it into a @step.",
    r"(builtins|_?io|gzip|codecs)\.open|i?glob\.i?glob|shutil\.(copy\w*|move|rmtree|\w+_archive)"
    r"|tempfile\.(mk\w+|\w*Temporary\w+)|(os\.path|genericpath)\.(exists|isfile|isdir|getsize|get[mc]time)"
    r"|(os|posix)\.(open|listdir|scandir|walk|stat|remove|unlink|rename|replace|mkdir|makedirs|rmdir)"
    r"|pathlib(\.\w+)+\.(open|(read|write)_(text|bytes)|exists|is_file|is_dir|iterdir|r?glob|stat|unlink"
    r"|mkdir|touch|rename)"
    r"|django\.core\.files\.storage\.(default_storage|DefaultStorage)\.(open|save|delete|exists|listdir|size)",
)
DATABASE = Rule(
    "W107",
    "uses the database, whose rows may differ on replay",
    "Move it into an @atomic_step or a @step.",
    r"django\.shortcuts\.get_(object|list)_or_404|django\.db\.(transaction\.atomic|connection\.cursor)",
)
SET_ORDER = Rule("W108", "is a set, whose order differs between processes", "Go through sorted(...) of it.")
FIELD = Rule(
    "W109",
    "is not there: workflow code holds a reference to the row, with only .pk",
    "Pass the instance to a step, and use it there.",
)

_BY_CALL = [(re.compile(rule.calls), rule) for rule in (CLOCK, SLEEP, RANDOM, UUID, NETWORK, FILE, DATABASE)]
# Harmless when given the time or the seed; left without, they take it from the machine.
_WITHOUT_ARGUMENTS = {"random.Random": RANDOM} | dict.fromkeys(
    ["time.localtime", "time.gmtime", "time.ctime", "django.utils.timezone.localtime"], CLOCK
)
_WITHOUT_ARGUMENTS["django.utils.timezone.localdate"] = CLOCK


def rule_for_call(names: frozenset[str], has_arguments: bool) -> Rule | None:
    for name in sorted(names):
        if not has_arguments and name in _WITHOUT_ARGUMENTS:
            return _WITHOUT_ARGUMENTS[name]
        for pattern, rule in _BY_CALL:
            if pattern.fullmatch(name):
                return rule
    return None
