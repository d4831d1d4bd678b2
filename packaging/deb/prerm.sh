# shellcheck shell=sh
if [ "$1" = remove ]; then
  unload_plugin
  unload_profile
  stop_timers
fi
