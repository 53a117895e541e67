"""`gramian train --report`: one HTML page that needs no other file, no script and no network."""

from gramian._cli.report.page import write_report
from gramian._cli.report.run import Outcome, Run, Search

__all__ = ["Outcome", "Run", "Search", "write_report"]
