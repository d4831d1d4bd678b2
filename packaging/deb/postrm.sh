# shellcheck shell=sh
if [ "$1" = purge ]; then
  forget_timers
fi
