"""Squares two numbers and adds the squares, under the plugin that the argument names."""

import sys
from pathlib import Path

from nipype import Function, MapNode, Node, Workflow


def square(number):
    return number * number


def add(numbers, path):
    with open(path, "w") as total:
        print(sum(numbers), file=total)


workflow = Workflow("squares", base_dir=Path.cwd())
workflow.config["execution"]["poll_sleep_duration"] = 0.5
squares = MapNode(Function(function=square), name="square", iterfield="number")
squares.inputs.number = [2, 3]
total = Node(Function(function=add), name="add")
total.inputs.path = str(Path("total").resolve())
workflow.connect(squares, "out", total, "numbers")
workflow.run(sys.argv[1], {"qsub_args": "-l h_rt=600"})
