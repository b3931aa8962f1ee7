"""Has a job's shell read one of the files in this folder before the job's own commands.

A true login shell would let the login files overwrite the job's environment, with no later word
for us. And a wrapper could not hand `module`, a function or an alias, to a second shell.
"""

import os

from ....common.protocol.execd_shepherd import Launch, ShellStartup

_FOLDER = os.fsencode(os.path.dirname(os.path.abspath(__file__)))
_BOURNE_SHELLS = (b"bash", b"sh", b"dash", b"ash", b"ksh", b"ksh93", b"mksh", b"zsh")
_C_SHELLS = (b"csh", b"tcsh")
_USUAL_OPTIONS = b"aefluvx"  # with any other, as -i or -p, the shell is left to itself

Environment = dict[bytes, bytes]


def with_startup(launch: Launch, argv: list[bytes], environment: Environment) -> list[bytes]:
    """The argv to use in place of this one, for the same program. It adds to `environment`."""
    startup = launch.startup
    assert startup
    count = startup.shell_words
    shell, options = _split(argv[:count])
    name, rest = os.path.basename(shell[-1]).removeprefix(b"-"), argv[count:]
    if name not in (*_BOURNE_SHELLS, *_C_SHELLS) or options.strip(_USUAL_OPTIONS):
        return argv
    if not rest:
        return _for_a_person(launch, startup, argv, environment) if name == b"bash" else argv
    login = startup.login or b"l" in options
    if not (login or startup.modules or b"MODULESHOME" in environment):
        return argv
    if login:
        _tell_login_file(startup, name, environment)
    else:
        environment.setdefault(b"BASH_ENV", _FOLDER + b"/modules.sh")
    is_command = rest[0] == b"-c"
    file = _FOLDER + (b"/login" if login else b"/modules")
    if name in _C_SHELLS:
        if login:
            names = [it for it in environment if _is_the_jobs(it)]
            environment[b"NOSTRAY_NAMES"] = b" ".join(names)
        options = options.replace(b"l", b"") + b"f" * login
        # On a line of its own, since csh applies aliases as it reads a line.
        own = rest[1] if is_command else b"source " + _quoted(rest[0])
        text = b"source %b\n%b" % (_quoted(file + b".csh"), own)
        # Without -b, it would take the script's options for its own.
        return [*shell, *_as_flags(options), b"-c", text, b"-b", *rest[1 + is_command :]]
    if name == b"bash" and not is_command:  # sourcing would show in BASH_SOURCE and `return`
        if login:
            _hook(environment, b"BASH_ENV")
        return [*shell, *[b"--noprofile"] * login, *_as_flags(options), *rest]
    first = b". %b; " % _quoted(file + b".sh")
    text, words = (rest[1], []) if is_command else (b'. "$0"', rest)
    return [*shell, *_as_flags(options.replace(b"l", b"")), b"-c", first + text, *words]


def _split(words: list[bytes]) -> tuple[list[bytes], bytes]:
    """Of the words of a "#!" line: those up to the shell's name, and its options' letters."""
    shell, options = words[:1], b" ".join(words[1:]).split()
    if os.path.basename(shell[0]) == b"env":
        options = options[options[:1] == [b"-S"] :]
        shell, options = shell + options[:1], options[1:]
    letters = [b"-l" if word == b"--login" else word for word in options]
    return shell, b"".join(word[1:] if word.startswith(b"-") else b"?" for word in letters)


def _for_a_person(
    launch: Launch, startup: ShellStartup, argv: list[bytes], environment: Environment
) -> list[bytes]:
    """A login bash that reads its commands. At a terminal, only in POSIX mode will it read ours."""
    _tell_login_file(startup.replace(quiet=False), b"bash", environment)
    _hook(environment, b"ENV" if launch.terminal else b"BASH_ENV")
    return [*argv, b"--posix" if launch.terminal else b"--noprofile"]


def _tell_login_file(startup: ShellStartup, name: bytes, environment: Environment) -> None:
    environment[b"NOSTRAY_SHELL"] = name
    environment[b"NOSTRAY_SHELLS"] = _FOLDER
    environment[b"NOSTRAY_PATH"] = startup.path
    environment[b"NOSTRAY_OUTPUT"] = b"2" if startup.quiet else b"1"


def _hook(environment: Environment, variable: bytes) -> None:
    environment[b"NOSTRAY_HOOK"] = variable
    environment[b"NOSTRAY_HOOKED"] = environment.get(variable, b"")
    environment[variable] = b"$NOSTRAY_SHELLS/login.sh"  # bash expands it


def _is_the_jobs(name: bytes) -> bool:
    ours = (b"NOSTRAY_SHELL", b"NOSTRAY_SHELLS", b"NOSTRAY_PATH", b"NOSTRAY_OUTPUT")
    return name.replace(b"_", b"a").isalnum() and not name[:1].isdigit() and name not in ours


def _as_flags(letters: bytes) -> list[bytes]:
    return [b"-" + letters] if letters else []


def _quoted(path: bytes) -> bytes:
    return b"'%b'" % path.replace(b"'", b"'\\''")
