# As login.sh, for a csh that was started with -f.
set _nostray_path = $NOSTRAY_PATH:q _nostray_names = ($NOSTRAY_NAMES) _nostray_directory = $cwd:q
set _nostray_modules = $NOSTRAY_SHELLS:q/modules.sh
unsetenv NOSTRAY_SHELL NOSTRAY_SHELLS NOSTRAY_PATH NOSTRAY_OUTPUT NOSTRAY_NAMES
foreach _nostray_name ($_nostray_names)
    eval 'set _nostray_was_'$_nostray_name' = ($'$_nostray_name':q)'
end

if (-r /etc/csh.cshrc) source /etc/csh.cshrc
if (-r /etc/csh.login) source /etc/csh.login
if ($?tcsh && -r ~/.tcshrc) then
    source ~/.tcshrc
else if (-r ~/.cshrc) then
    source ~/.cshrc
endif
if (-r ~/.login) source ~/.login

set _nostray_rest = ($path:q)
foreach _nostray_name ($_nostray_names)
    eval 'setenv '$_nostray_name' $_nostray_was_'$_nostray_name':q'
end
set _nostray_rest = ($_nostray_rest:q $path:q)
setenv PATH $_nostray_path:q
foreach _nostray_name ($_nostray_rest:q)
    if (":${PATH}:" !~ *":${_nostray_name}:"*) setenv PATH "${PATH}:$_nostray_name"
end
if ($cwd:q != $_nostray_directory:q) chdir $_nostray_directory:q
if ($?MODULESHOME && ! $?BASH_ENV) setenv BASH_ENV $_nostray_modules:q
unset _nostray_*
