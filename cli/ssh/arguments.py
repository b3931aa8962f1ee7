"""Reads a command line of ssh."""

from ..gridengine.shared.command import HelpRequestedError, UsageError

SSH_FAILURE = 255

_FLAGS = frozenset("1246AaCfgKkMnqTtvXxYy")
_WITH_VALUE = frozenset("BbcEeFIiJlmopS")
_AS_FLAGS = {
    "stdinnull": {"yes": "n"},
    "forkafterauthentication": {"yes": "f"},
    "requesttty": {"yes": "t", "force": "tt", "no": "T"},
}
_OF_SSHD_ALONE = (
    *("localforward", "remoteforward", "dynamicforward", "tunnel"),
    *("remotecommand", "localcommand", "sessiontype", "sendenv", "setenv"),
)
_ASKS_FOR_NOTHING = ("none", "no", "/dev/null")


class SshArguments:
    """As with ssh, options may come before the host and after it.

    Raises UsageError for one that asks for more than to run a command, such as forwarding.
    """

    def __init__(self, arguments: list[str]) -> None:
        self.flags = ""
        self.values: dict[str, str] = {}  # by letter, or for -o by keyword in lower case
        words = self._take_options(list(arguments))
        if not words:
            raise UsageError("name a host of the job; --help shows how", SSH_FAILURE)
        user, _, self.host = words[0].rpartition("@")
        self.words = self._take_options(words[1:])
        self.user = user or self.values.get("l") or self.values.get("user", "")
        for keyword, flags in _AS_FLAGS.items():
            self.flags += flags.get(self.values.get(keyword, "").lower(), "")

    def given(self, names: tuple[str, ...] = _OF_SSHD_ALONE) -> list[str]:
        """Those of `names` that ask for something; by default, for what only sshd can give."""
        return [name for name in names if self.values.get(name, "no") not in _ASKS_FOR_NOTHING]

    def _take_options(self, words: list[str]) -> list[str]:
        while words and words[0].startswith("-"):
            word = words.pop(0)
            if word == "--":
                break
            if word in ("-help", "--help"):
                raise HelpRequestedError
            self._take_letters(word[1:], words)
        return words

    def _take_letters(self, letters: str, following: list[str]) -> None:
        for at, letter in enumerate(letters):
            if letter in _FLAGS:
                self.flags += letter
                continue
            if letter not in _WITH_VALUE:
                raise UsageError(
                    f"-{letter} is not supported, since this only runs a command; leave it out",
                    SSH_FAILURE,
                )
            if not letters[at + 1 :] and not following:
                raise UsageError(f"-{letter} needs a value", SSH_FAILURE)
            name, value = letter, letters[at + 1 :] or following.pop(0)
            if letter == "o":
                keyword, _, value = value.replace("=", " ", 1).strip().partition(" ")
                name, value = keyword.lower(), value.strip()
            self.values.setdefault(name, value)  # in ssh, the first stands
            return
