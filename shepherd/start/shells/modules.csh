# Gives a csh `module`.
set _nostray_init = (/etc/profile.d/{modules,lmod,z00_lmod}.csh /etc/csh/login.d/modules)
if ($?MODULESHOME) then
    set _nostray_init = ($MODULESHOME:q/init/csh $_nostray_init)
endif
foreach _nostray_file ($_nostray_init:q)
    if (-r $_nostray_file:q) then
        source $_nostray_file:q
        break
    endif
end
unset _nostray_*
