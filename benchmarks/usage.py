"""Runs `python ARGUMENTS`, then prints its CPU seconds and peak kilobytes on a last line.

A child's peak starts from its parent's, so it has to be started by a process as small as this one.
"""

import os
import sys

_, status, used = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
