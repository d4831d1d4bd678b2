# shellcheck shell=sh
set_up
