"""Squares two numbers in child jobs, and adds the squares in a follow-on job."""

from toil.common import Toil
from toil.job import Job


def square(number):
    return number * number


def add(*numbers):
    return sum(numbers)


def start(job):
    squares = [job.addChildFn(square, number).rv() for number in (2, 3)]
    return job.addFollowOnFn(add, *squares).rv()


if __name__ == "__main__":
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        print("sum", toil.start(Job.wrapJobFn(start)))
