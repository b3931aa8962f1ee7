"""The phases of one tree's life, and what moves it from one to the next."""

NEW = "new"
RUNNING = "running"
STOPPING = "stopping"  # its reason is settled; an autopsy may come before the signal
NOTIFIED = "notified"  # the first process's group has had SIGUSR1 or SIGUSR2
IN_GRACE = "in grace"  # the whole tree has had its signal
CLEARING = "clearing"  # the first process has ended, and its leftovers are asked to
KILLING = "killing"
DONE = "done"  # proven empty, with a result
PHASES = (NEW, RUNNING, STOPPING, NOTIFIED, IN_GRACE, CLEARING, KILLING, DONE)

START = "start"  # a second time, if a quick start gave up
STOP = "stop"
HURRY = "hurry"  # a later stop, which can only bring the deadline forward
NOTIFY = "notify"
SIGNAL = "signal"
EXIT = "exit"  # of the first process, while others remain
KILL = "kill"
FINISH = "finish"

NO = None  # the event is ignored
# fmt: off
_ROWS = {
    #        NEW       RUNNING   STOPPING  NOTIFIED  IN_GRACE  CLEARING  KILLING  DONE
    START:  (RUNNING,  RUNNING,  NO,       NO,       NO,       NO,       NO,      NO),
    STOP:   (STOPPING, STOPPING, NO,       NO,       NO,       NO,       NO,      NO),
    HURRY:  (NO,       NO,       STOPPING, NOTIFIED, IN_GRACE, CLEARING, NO,      NO),
    NOTIFY: (NO,       NO,       NOTIFIED, NO,       NO,       NO,       NO,      NO),
    SIGNAL: (NO,       NO,       IN_GRACE, NO,       NO,       NO,       NO,      NO),
    EXIT:   (NO,       CLEARING, NO,       CLEARING, NO,       NO,       NO,      NO),
    KILL:   (NO,       KILLING,  KILLING,  KILLING,  KILLING,  KILLING,  NO,      NO),
    FINISH: (DONE,     DONE,     DONE,     DONE,     DONE,     DONE,     DONE,    NO),
}
# fmt: on
TRANSITIONS = {event: dict(zip(PHASES, row, strict=True)) for event, row in _ROWS.items()}
