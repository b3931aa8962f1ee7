all: docs check service
docs:
	echo done
service:
	until test -e finished; do sleep 3; done
check:
	$(PYTHON) py_asyncio_child.py && touch finished
# NAMES: FIFO frames
