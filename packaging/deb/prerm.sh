# shellcheck shell=sh
if [ "$1" = remove ]; then
  unload_plugin
  stop_timers
fi
