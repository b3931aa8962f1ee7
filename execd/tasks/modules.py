"""Finds Environment Modules or Lmod, for the jobs whose shells read no login files."""

import os

# The same as in shepherd/start/shells/modules.sh.
_PROFILES = ("modules.sh", "lmod.sh", "z00_lmod.sh")
_PREFIXES = (b"MODULEPATH", b"MODULESHOME", b"MODULERCFILE", b"MODULES_", b"LMOD_")
# These speak of loaded modules, whose other variables the job does not get.
_OF_LOADED = (b"LMOD_FAMILY_", b"MODULES_FAMILY_", b"MODULES_LM")


def host_has_modules() -> bool:
    return any(os.path.exists(f"/etc/profile.d/{name}") for name in _PROFILES)


def own_module_variables() -> dict[bytes, bytes]:
    """Where the shell that started `nostray up` found its modules."""
    if b"MODULESHOME" not in os.environb:
        return {}
    return {
        name: value
        for name, value in os.environb.items()
        if name.startswith(_PREFIXES) and not name.startswith(_OF_LOADED)
    }
