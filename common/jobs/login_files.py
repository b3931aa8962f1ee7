"""The files through which an ssh login's own shell takes its job's -v and -V variables.

PAM's environment also reaches programs that run as root, so all that it gets is the way to the
hook. That is root's, holds no text of the user's, and does nothing for anybody but the owner.
"""

import os
import re
import shlex

HOOK = ".zshenv"  # the one name that zsh reads; bash takes any
VALUES, CSH_VALUES = "variables.sh", "variables.csh"

# For the system's start-up files: a login bash reads no other, and neither do sh, ksh and csh.
PROFILE = """\
if [ -n "${NOSTRAY_LOGIN_FILES:-}" ] && [ -r "$NOSTRAY_LOGIN_FILES/.zshenv" ]; then
    . "$NOSTRAY_LOGIN_FILES/.zshenv"
fi
"""
CSHRC = """\
if ($?NOSTRAY_LOGIN_FILES) then
    if (-r "$NOSTRAY_LOGIN_FILES/variables.csh" && `/usr/bin/id -u` != 0) then
        source "$NOSTRAY_LOGIN_FILES/variables.csh"
    endif
    unsetenv NOSTRAY_LOGIN_FILES
endif
"""

_HOOK_TEXT = """\
if [ "${{EUID:-$(/usr/bin/id -u)}}" = {uid} ]; then
    unset NOSTRAY_LOGIN_FILES
    if [ "${{ZDOTDIR:-}}" = {folder} ]; then
        unset ZDOTDIR
        [ ! -r ~/.zshenv ] || . ~/.zshenv
    elif [ "${{BASH_ENV:-}}" = {folder}/.zshenv ]; then
        unset BASH_ENV
        SHLVL=1
        if [ -n "${{BASH_EXECUTION_STRING:-}}" ] && ! shopt -q login_shell; then
            [ ! -r /etc/bash.bashrc ] || . /etc/bash.bashrc
            [ ! -r ~/.bashrc ] || . ~/.bashrc
        fi
    fi
    . {folder}/variables.sh 2>/dev/null
fi
"""
# A name that the shell keeps for itself, such as zsh's GID or a read-only TMOUT, is left out. A
# plain `export` of it would end the file, or in sh the login.
_EXPORT_EACH = b"""\
if [ -n "${ZSH_VERSION:-}" ]; then
    nostray_export() { eval 'export "$1"' || :; }
else
    nostray_export() { command export "$1" || :; }
fi
%bunset -f nostray_export
"""
_NAME = re.compile(rb"[A-Za-z_]\w*")
# These describe the terminal, the connection or the shell that the job was submitted from.
_THE_LOGINS_OWN = re.compile(
    rb"(SSH|XDG_SESSION|NOSTRAY_LOGIN|TMUX)(_.*)?|XDG_RUNTIME_DIR|DBUS_SESSION_BUS_ADDRESS|STY"
    rb"|TERM|LINES|COLUMNS|DISPLAY|XAUTHORITY|KRB5CCNAME|HOME|USER|LOGNAME|SHELL|PWD|OLDPWD|SHLVL"
    rb"|_|SHELLOPTS|BASHOPTS|E?UID|PPID"
)


def hook_text(folder: str, uid: int) -> bytes:
    return os.fsencode(_HOOK_TEXT.format(folder=shlex.quote(folder), uid=uid))


def values_texts(variables: dict[bytes, bytes]) -> dict[str, bytes]:
    """By the name of each file."""
    quoted = [
        (name, b"'%b'" % value.replace(b"'", b"'\\''"))
        for name, value in variables.items()
        if _NAME.fullmatch(name) and not _THE_LOGINS_OWN.fullmatch(name)
    ]
    for_csh = [(name, _for_csh(value)) for name, value in quoted]
    return {
        VALUES: _EXPORT_EACH % b"".join(b"nostray_export %b=%b\n" % each for each in quoted),
        CSH_VALUES: b"".join(b"setenv %b %b\n" % each for each in for_csh),
    }


def _for_csh(quoted: bytes) -> bytes:
    """Quotes hide neither of these from it, and a backslash of the value's must not precede one."""
    return quoted.replace(b"!", b"'\\!'").replace(b"\n", b"''\\\n")


def way_to_hook(folder: str, shell: str) -> dict[bytes, bytes]:
    """The variables that lead this shell to it."""
    path = os.fsencode(folder)
    by_shell = {
        # As sshd's first shell, bash reads ~/.bashrc and not BASH_ENV. The hook reads that for it.
        "bash": {b"BASH_ENV": path + b"/.zshenv", b"SHLVL": b"1"},
        "zsh": {b"ZDOTDIR": path},
    }
    return {b"NOSTRAY_LOGIN_FILES": path, **by_shell.get(os.path.basename(shell), {})}
