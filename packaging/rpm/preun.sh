# shellcheck shell=sh
# The argument is the number of Brolga's packages that will remain.
if [ "$1" = 0 ]; then
  unload_plugin
  unload_profile
  stop_timers
  forget_timers
fi
