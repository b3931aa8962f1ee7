"""The stages of a run on one host, and what moves it from one to the next.

`Lifecycle` has each stage's work; one with nothing to do is passed at once. The master is told
only the coarser `Phase`.
"""

from ...common.protocol.master_execd import Phase

ADMITTING = "admitting"
PROLOG = "prolog"
READY = "ready"  # where a host stays that only takes slave tasks
PE_START = "pe-start"
RUNNING = "running"
STOPPING = "stopping"  # until every tree is empty
PE_STOP = "pe-stop"
EPILOG = "epilog"
REMOVING = "removing"
GONE = "gone"

ADMITTED, WORK_DONE, END, REMOVED = TRIGGERS = "admitted", "work done", "end", "removed"

NO = None  # the trigger changes nothing
# fmt: off
_ROWS = {
    #           reported as      ADMITTED  WORK_DONE  END       REMOVED
    ADMITTING: (Phase.PREPARING, (PROLOG,  NO,        STOPPING, NO)),
    PROLOG:    (Phase.PREPARING, (NO,      READY,     STOPPING, NO)),
    READY:     (Phase.READY,     (NO,      PE_START,  STOPPING, NO)),
    PE_START:  (Phase.READY,     (NO,      RUNNING,   STOPPING, NO)),
    RUNNING:   (Phase.RUNNING,   (NO,      NO,        STOPPING, NO)),
    STOPPING:  (Phase.ENDING,    (NO,      PE_STOP,   NO,       NO)),
    PE_STOP:   (Phase.ENDING,    (NO,      EPILOG,    NO,       NO)),
    EPILOG:    (Phase.ENDING,    (NO,      REMOVING,  NO,       NO)),
    REMOVING:  (Phase.ENDING,    (NO,      NO,        NO,       GONE)),
    GONE:      (Phase.GONE,      (NO,      NO,        NO,       NO)),
}
# fmt: on
PHASE_OF = {stage: phase for stage, (phase, _) in _ROWS.items()}
TRANSITIONS = {stage: dict(zip(TRIGGERS, row, strict=True)) for stage, (_, row) in _ROWS.items()}
