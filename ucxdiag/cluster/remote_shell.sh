#!/bin/sh
# Stands in for ssh under Intel MPI, which hides what ssh prints and takes its end for a failure.
while [ "${1#-}" != "$1" ]; do shift; done
printf 'UCXDIAG_DAEMON %s\n' "$*" >"/proc/$PPID/fd/1"
exec cat >/dev/null
