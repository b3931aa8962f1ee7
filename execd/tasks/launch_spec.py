"""Works out what a shepherd is to run: the command, its environment and its files."""

import os

from ...common.jobs.job_paths import JobPaths, encoded
from ...common.protocol.execd_shepherd import ContainerRef, Launch, OutputFile, ShellStartup
from ...common.protocol.jobs import JobSpec
from ...common.protocol.master_execd import Dispatch
from ...common.protocol.qrsh import LOGIN, SSH, StartTask
from ...common.protocol.tasks import Watch
from ...common.records import encode
from ..boundary.gpus import Gpus
from ..boundary.scratch import Scratch
from ..config import ARCH, ExecdSettings
from ..core.events import LaunchTask
from ..core.model import EPILOG, MASTER_TASK, PE_START, PE_STOP, PROLOG, Allocation, guest_kind
from ..host.spool import Spool
from ..host.users import look_up_user
from .modules import host_has_modules, own_module_variables

_DEFAULT_PATH = b"/usr/local/bin:/bin:/usr/bin"
_SYSTEM_PATH = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LONGEST_PATH = 4096
_OWNERS_SHELL = b""
_RELAYED = OutputFile(path=b"")  # a stream of its own; None would share stdout
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# Inherited through -V from the job that submitted this one, these would describe that job.
_OF_ANOTHER_JOB = (b"PE", b"PE_HOSTFILE", b"SGE_RSH_COMMAND", b"JOB_SCRIPT", b"SGE_BINDING")
_RESOLVED_BY_SHEPHERD = (b"SGE_CWD_PATH", b"SGE_STDIN_PATH", b"SGE_STDOUT_PATH", b"SGE_STDERR_PATH")


class LaunchPlanner:
    def __init__(self, settings: ExecdSettings, spool: Spool, tmp: Scratch, gpus: Gpus) -> None:
        self.settings = settings
        self._spool = spool
        self._tmp = tmp
        self._gpus = gpus
        self._own_user = look_up_user(os.geteuid(), os.getegid())
        self._has_modules, self._module_variables = host_has_modules(), own_module_variables()
        self._ssh_folder = encoded(f"{settings.sge_root}/utilbin/{ARCH}")
        self._host_variables = {  # no reload changes these
            b"HOSTNAME": settings.host.encode(),
            b"ENVIRONMENT": b"BATCH",
            b"ARC": ARCH.encode(),
            b"SGE_ARCH": ARCH.encode(),
            b"SGE_ROOT": encoded(settings.sge_root),
            b"SGE_CELL": b"default",
            b"SGE_BINARY_PATH": encoded(settings.commands),
            b"NOSTRAY_SOCKET": encoded(settings.socket),
        }

    def plan(self, order: LaunchTask, container: ContainerRef) -> Launch:
        allocation = order.allocation
        dispatch = allocation.dispatch
        launch = Launch(
            run=dispatch.run,
            task=order.task,
            owner=dispatch.owner,
            container=container,
            result_path=self._spool.result_path(dispatch.run, order.task),
            argv=[],
            directory=self._paths(dispatch).directory,
            leftover_grace=self.settings.leftover_grace,
            lease_until=order.lease_until,
            memo=encode(allocation.devices),
        )
        if order.task in (PROLOG, EPILOG):
            return self._as_host_hook(launch, allocation)
        if order.task in (PE_START, PE_STOP):
            return self._as_environment_hook(launch, allocation)
        launch = launch.replace(
            limits=allocation.limits,
            shared_watch=bool(dispatch.parallel_environment),
        )
        if order.task == MASTER_TASK:
            return self._as_master_task(launch, allocation)
        assert order.request
        if guest_kind(order.task) == LOGIN:
            return self._as_login(launch, dispatch)
        return self._as_slave_task(launch, allocation, order.request)

    def _as_master_task(self, launch: Launch, allocation: Allocation) -> Launch:
        dispatch = allocation.dispatch
        spec = dispatch.spec
        environment = self._job_environment(allocation, spec.environment)
        argv, shell_words = self._command(dispatch)
        login = spec.script is None and not spec.words
        launch = launch.replace(
            argv=argv, login=login, environment=environment, watch=dispatch.watch
        )
        if not spec.interactive:
            environment.update(dict.fromkeys(_RESOLVED_BY_SHEPHERD, b""))
        if shell_words:
            launch = self._with_startup(launch, dispatch, shell_words)
        if spec.interactive:
            stderr = None if spec.join_streams else _RELAYED
            return launch.replace(relay=True, terminal=spec.terminal, stderr=stderr)
        paths = self._paths(dispatch)
        stdin = paths.expand(paths.here(spec.stdin) or b"/dev/null")
        stdout, stderr = paths.outputs()
        if dispatch.watch.needs_output:
            stdout = stdout.replace(shared=_may_be_shared(paths.here(spec.stdout), spec))
            stderr = stderr and stderr.replace(shared=_may_be_shared(paths.here(spec.stderr), spec))
        return launch.replace(stdin=stdin, stdout=stdout, stderr=stderr)

    def _as_slave_task(self, launch: Launch, allocation: Allocation, request: StartTask) -> Launch:
        dispatch = allocation.dispatch
        environment = self._job_environment(
            allocation, {**dispatch.spec.environment, **request.environment}
        )
        kind = guest_kind(launch.task)
        environment.pop(b"JOB_SCRIPT", None)
        if not kind:  # as in Grid Engine
            environment[b"JOB_NAME"] = b"petask"
            if b"PE_HOSTFILE" not in request.environment:
                environment.pop(b"PE_HOSTFILE", None)
        argv = request.words or [_OWNERS_SHELL]
        if request.words and request.use_shell:
            argv = [_OWNERS_SHELL, b"-c", b" ".join(request.words)]
        return launch.replace(
            argv=argv,
            environment=environment,
            directory=request.directory or launch.directory,
            relay=True,
            stderr=_RELAYED,
            relay_stdin=request.stdin,
            terminal=request.terminal,
            watch=_slave_watch(dispatch),
            keeps_leftovers=kind == SSH and request.terminal is None,
        )

    def _as_login(self, launch: Launch, dispatch: Dispatch) -> Launch:
        """Its first process only keeps the container there, until sshd has been moved in."""
        return launch.replace(
            argv=[b"sleep", b"60"],
            environment={b"PATH": _SYSTEM_PATH},
            directory=b"/",
            watch=_slave_watch(dispatch),
            keeps_leftovers=True,
        )

    def login_variables(self, allocation: Allocation) -> dict[bytes, bytes]:
        """None of -v and -V: PAM gives these to the programs that it runs as root, too."""
        variables = self._job_variables(allocation)
        variables.pop(b"JOB_SCRIPT", None)
        return variables | {b"PATH": encoded(self.settings.commands) + b":" + self._ssh_folder}

    def owners_variables(self, allocation: Allocation) -> dict[bytes, bytes]:
        """Those of -v and -V, as the job's tasks have them."""
        requested = allocation.dispatch.spec.environment
        whole = self._job_environment(allocation, requested)
        return {name: whole[name] for name in requested if name in whole and name != b"JOB_SCRIPT"}

    def _as_environment_hook(self, launch: Launch, allocation: Allocation) -> Launch:
        dispatch = allocation.dispatch
        spec = dispatch.spec
        command = dispatch.start_command if launch.task == PE_START else dispatch.stop_command
        environment = self._job_environment(allocation, spec.environment)
        if launch.task == PE_STOP:  # no task can start any more, so it gets the real ssh
            environment[b"PATH"] = environment[b"PATH"].replace(self._ssh_folder + b":", b"")
        launch = launch.replace(
            argv=[b"/bin/sh", b"-c", encoded(command)],
            environment=environment,
            watch=Watch(timeout=self.settings.hook_timeout),
        )
        if spec.interactive:
            return launch
        stdout, stderr = self._paths(dispatch).outputs("p")
        return launch.replace(stdout=stdout, stderr=stderr)

    def _as_host_hook(self, launch: Launch, allocation: Allocation) -> Launch:
        """These run as execd's own user, so nothing that the job's owner set may reach them."""
        owner = allocation.dispatch.owner
        command = self.settings.prolog if launch.task == PROLOG else self.settings.epilog
        environment = self._job_variables(allocation)
        environment[b"PATH"] = encoded(self.settings.commands) + b":" + _SYSTEM_PATH
        environment |= self._gpus.variables(allocation.devices, for_host_hook=True)
        environment[b"JOB_OWNER"] = encoded(owner.name)
        environment[b"JOB_TMPDIR"] = environment.pop(b"TMPDIR")
        del environment[b"TMP"]
        return launch.replace(
            owner=self._own_user,
            argv=[b"/bin/sh", b"-c", encoded(command)],
            environment=environment,
            directory=b"/",
            stdout=OutputFile(path=encoded(self._spool.hook_log(launch.run, launch.task))),
            watch=Watch(timeout=self.settings.hook_timeout),
        )

    def _command(self, dispatch: Dispatch) -> tuple[list[bytes], int]:
        """The master task's argv, and how many of its words are the interpreter's."""
        spec = dispatch.spec
        chosen = self._paths(dispatch).here(spec.shell)
        shell = chosen or (_OWNERS_SHELL if spec.interactive else encoded(dispatch.default_shell))
        if spec.script is not None:
            program = ([] if chosen else _interpreter_of(spec.script)) or [shell]
            script = encoded(self._spool.script_path(dispatch.run))
            return [*program, script, *spec.words], len(program)
        if not spec.words:
            return [shell], 1
        if spec.use_shell:
            return [shell, b"-c", b" ".join(spec.words)], 1
        return spec.words, 0

    def _with_startup(self, launch: Launch, dispatch: Dispatch, shell_words: int) -> Launch:
        spec, environment = dispatch.spec, launch.environment
        if not dispatch.login_shell and dispatch.owner.uid == self._own_user.uid:
            environment = self._module_variables | environment
        path = environment[b"PATH"]
        startup = ShellStartup(
            shell_words=shell_words,
            login=dispatch.login_shell,
            modules=self._has_modules,
            path=path if b"PATH" in spec.environment else path[: -len(_DEFAULT_PATH) - 1],
            quiet=spec.interactive,
        )
        wanted = startup.login or startup.modules or b"MODULESHOME" in environment
        if wanted or shell_words > 1 or launch.login:
            return launch.replace(startup=startup, environment=environment)
        return launch

    def _job_environment(
        self, allocation: Allocation, requested: dict[bytes, bytes]
    ) -> dict[bytes, bytes]:
        environment = dict(requested)
        masks = self._gpus.masks(allocation.devices)
        for name in environment.keys() & (*_OF_ANOTHER_JOB, *_RESOLVED_BY_SHEPHERD, *masks):
            del environment[name]
        origin = allocation.dispatch.spec.origin
        environment.update({name: origin[name] for name in origin if name.startswith(b"SGE_O_")})
        environment.update(self._job_variables(allocation))
        environment[b"PATH"] = b":".join(
            (
                environment[b"SGE_BINARY_PATH"],
                environment[b"TMPDIR"],
                self._ssh_folder,
                requested.get(b"PATH", _DEFAULT_PATH),
            )
        )
        return environment

    def _job_variables(self, allocation: Allocation) -> dict[bytes, bytes]:
        dispatch = allocation.dispatch
        spec, run = dispatch.spec, dispatch.run
        array = spec.array
        name, scratch = encoded(spec.name), encoded(self._tmp.path(run))
        hosts = b"%d" % len(dispatch.grants)
        variables = self._host_variables | {
            b"JOB_ID": b"%d" % run.job,
            b"JOB_NAME": name,
            b"REQUEST": name,
            b"REQNAME": name,
            b"SGE_TASK_ID": b"%d" % run.array_index if array else b"undefined",
            b"SGE_TASK_FIRST": b"%d" % array.first if array else b"undefined",
            b"SGE_TASK_LAST": b"%d" % array.last if array else b"undefined",
            b"SGE_TASK_STEPSIZE": b"%d" % array.step if array else b"undefined",
            b"NSLOTS": b"%d" % sum(grant.slots for grant in dispatch.grants),
            b"NHOSTS": hosts,
            b"NQUEUES": hosts,
            b"QUEUE": dispatch.queue.encode(),
            b"RESTARTED": b"%d" % dispatch.restarted,
            b"SGE_ACCOUNT": encoded(spec.account),
            b"SGE_JOB_SPOOL_DIR": encoded(self._spool.run_folder(run)),
            b"SGE_O_HOST": dispatch.submitter.host.encode(),
            b"TMPDIR": scratch,
            b"TMP": scratch,
        }
        if spec.script is not None:
            variables[b"JOB_SCRIPT"] = encoded(self._spool.script_path(run))
        elif spec.words:
            # Whole, it could be too long for execve, and so fail the host's prolog.
            variables[b"JOB_SCRIPT"] = spec.words[0][:_LONGEST_PATH]
        if dispatch.parallel_environment:
            variables[b"PE"] = encoded(dispatch.parallel_environment)
            variables[b"PE_HOSTFILE"] = encoded(self._spool.hostfile_path(run))
            variables[b"SGE_RSH_COMMAND"] = b"builtin"
        variables |= self._gpus.variables(allocation.devices, for_host_hook=False)
        if allocation.devices.cores:
            variables[b"SGE_BINDING"] = " ".join(map(str, allocation.devices.cores)).encode()
        return variables

    def _paths(self, dispatch: Dispatch) -> JobPaths:
        return JobPaths(dispatch.spec, dispatch.owner, dispatch.run, self.settings.host)


def _slave_watch(dispatch: Dispatch) -> Watch:
    """The job's clock and its "work is over" line belong to the master task.

    So does all the watching of a serial job.
    """
    watch = dispatch.watch.replace(timeout=None, soft_timeout=None, done_when=None)
    return (
        watch
        if dispatch.parallel_environment
        else watch.replace(idle=None, silence=None, gpu_idle=None)
    )


def _may_be_shared(path: bytes, spec: JobSpec) -> bool:
    """Whether other tasks could write to the file of this `-o` or `-e`, as it was written."""
    named_for_task = b"$JOB_ID" in path and (not spec.array or b"$TASK_ID" in path)
    return not (named_for_task or path in (b"", b"/dev/null") or path.endswith(b"/"))


def _interpreter_of(script: bytes) -> list[bytes]:
    """Reads "#!" in place of the kernel, since the spool may be mounted noexec."""
    line = script[:512].removeprefix(_BYTE_ORDER_MARK).partition(b"\n")[0]
    return line[2:].strip().split(None, 1) if line.startswith(b"#!") else []
