"""Python imports this as it starts, in every process of a rehearsal."""

from tests.rehearsal import observer

observer.install()
