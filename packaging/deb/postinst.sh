# shellcheck shell=sh
case $1 in
  configure | abort-remove) set_up ;;
esac
