# shellcheck shell=sh
# The argument is the number of Brolga's packages that will remain.
if [ "$1" = 0 ]; then
  unload_plugin
  stop_timers
  forget_timers
fi
