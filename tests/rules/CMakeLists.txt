# Rules for the source tree and for what it builds. They need no sandbox.
foreach(name hardening manual structure)
  add_test(NAME rules.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND /usr/bin/python3 -B -m pytest --quiet tests/rules/test_${name}.py)
  set_tests_properties(rules.${name} PROPERTIES LABELS rules
    ENVIRONMENT BROLGA_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
