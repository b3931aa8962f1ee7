# shellcheck shell=sh
# Gives a shell `module` and `ml`. The module system takes longer to start than a short job does
# to run, so that waits for their first use.
{
    if ! command -v module >/dev/null; then
        _nostray_start_modules() {
            unset -f module ml
            _nostray_init=sh
            [ -z "${BASH_VERSION:-}" ] || _nostray_init=bash
            [ -z "${ZSH_VERSION:-}" ] || _nostray_init=zsh
            for _nostray_init in "${MODULESHOME:-/nowhere}/init/$_nostray_init" \
                /etc/profile.d/modules.sh /etc/profile.d/lmod.sh /etc/profile.d/z00_lmod.sh; do
                [ ! -r "$_nostray_init" ] || { . "$_nostray_init" || :; break; }
            done
            unset _nostray_init
        }
        module() { _nostray_start_modules; module "$@"; }
        ml() { _nostray_start_modules; ml "$@"; }
    fi
} 2>/dev/null
