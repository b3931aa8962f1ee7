# shellcheck shell=sh
# Read by a job's shell before its script: reads the login files, then puts back the job's own
# environment and directory. __init__.py sets the NOSTRAY_ variables.
{ _nostray_flags=$-; set +eufvx; } 2>/dev/null
_nostray_shell=$NOSTRAY_SHELL _nostray_path=$NOSTRAY_PATH _nostray_folder=$NOSTRAY_SHELLS
_nostray_output=${NOSTRAY_OUTPUT:-1}
if [ -n "${NOSTRAY_HOOK:-}" ]; then # the variable through which bash came to read this
    unset "$NOSTRAY_HOOK"
    [ -z "${NOSTRAY_HOOKED:-}" ] || export "$NOSTRAY_HOOK=$NOSTRAY_HOOKED"
    if [ "$NOSTRAY_HOOK" = ENV ]; then
        set +o posix
        shopt -u inherit_errexit 2>/dev/null
        [ "$HISTFILE" != "$HOME/.sh_history" ] || HISTFILE=$HOME/.bash_history
    fi
fi
unset NOSTRAY_SHELL NOSTRAY_SHELLS NOSTRAY_PATH NOSTRAY_OUTPUT NOSTRAY_HOOK NOSTRAY_HOOKED
_nostray_exports=$(export -p) _nostray_directory=$PWD

_nostray_own=$HOME/.profile
if [ "$_nostray_shell" = bash ]; then
    [ ! -r "$HOME/.bash_login" ] || _nostray_own=$HOME/.bash_login
    [ ! -r "$HOME/.bash_profile" ] || _nostray_own=$HOME/.bash_profile
fi
case $_nostray_flags in *i*) _nostray_input=/dev/tty ;; *) _nostray_input=/dev/null ;; esac
# With `command`, an error in one of them, such as a bashism under dash, does not end the job.
{
    if [ "$_nostray_shell" = zsh ]; then
        for _nostray_file in /etc/zprofile /etc/zsh/zprofile "${ZDOTDIR:-$HOME}/.zprofile" \
            /etc/zlogin /etc/zsh/zlogin "${ZDOTDIR:-$HOME}/.zlogin"; do
            [ ! -r "$_nostray_file" ] || . "$_nostray_file"
        done
    else
        [ ! -r /etc/profile ] || command . /etc/profile
        [ ! -r "$_nostray_own" ] || command . "$_nostray_own"
    fi
    if [ "$_nostray_shell$_nostray_input" = bash/dev/null ] && [ -r "${BASH_ENV:-}" ]; then
        . "$BASH_ENV"
    fi
} <"$_nostray_input" >&"$_nostray_output"

_nostray_rest=$PATH:
if [ "$_nostray_shell" = bash ] || [ "$_nostray_shell" = zsh ]; then
    eval "$_nostray_exports" 2>/dev/null
else # a variable that has been made read-only would be fatal
    alias export='command export'
    eval "$_nostray_exports" 2>/dev/null
    unalias export
fi
_nostray_rest=$_nostray_rest$PATH:
while [ -n "$_nostray_rest" ]; do
    _nostray_file=${_nostray_rest%%:*} _nostray_rest=${_nostray_rest#*:}
    case :$_nostray_path: in
    *:"$_nostray_file":*) ;;
    *) _nostray_path=$_nostray_path${_nostray_file:+:}$_nostray_file ;;
    esac
done
PATH=$_nostray_path
[ . -ef "$_nostray_directory" ] || cd "$_nostray_directory" || exit

# Only bash can export a function, so a bash script that this job starts may not have `module`.
[ -z "${MODULESHOME:-}" ] || export BASH_ENV="${BASH_ENV:-$_nostray_folder/modules.sh}"

unset _nostray_shell _nostray_path _nostray_folder _nostray_output _nostray_exports
unset _nostray_directory _nostray_own _nostray_input _nostray_file _nostray_rest
case $_nostray_flags in *u*) set -u ;; esac
case $_nostray_flags in *e*) set -e ;; esac
case $_nostray_flags in *f*) set -f ;; esac
case $_nostray_flags in *v*x* | *x*v*) set -vx ;; *v*) set -v ;; *x*) set -x ;; esac
