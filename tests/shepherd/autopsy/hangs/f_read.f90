module settings
contains
  subroutine ask(steps)
    integer :: steps
    read (*, *) steps ! CAUSE
  end subroutine
end module
program solver
  use settings
  integer :: steps
  call ask(steps)
end program
! NAMES: settings::ask | waiting for input
