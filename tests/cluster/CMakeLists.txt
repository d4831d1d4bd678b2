# One test for each test_NAME.py. They mostly wait for Slurm, so they are dealt to two sandboxes.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} test_*.py)

function(brolga_sandbox_tests sandbox variable first)
  set(cluster ${CMAKE_COMMAND} -E env BROLGA_BUILD_DIR=${PROJECT_BINARY_DIR} ${variable}
    ${PROJECT_SOURCE_DIR}/dev cluster)
  add_test(NAME ${sandbox}.up COMMAND ${cluster} up --images)
  add_test(NAME ${sandbox}.down COMMAND ${cluster} down)
  set_tests_properties(${sandbox}.up PROPERTIES FIXTURES_SETUP ${sandbox})
  set_tests_properties(${sandbox}.down PROPERTIES FIXTURES_CLEANUP ${sandbox})

  list(LENGTH suites count)
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${first} ${last} 2)
    list(GET suites ${index} suite)
    string(REGEX REPLACE ".*/test_(.*)\\.py" "cluster.\\1" name ${suite})
    add_test(NAME ${name} COMMAND ${cluster} test --quiet ${suite})
    # A suite counts as skipped if pytest's last line counts nothing else.
    set_tests_properties(${name} PROPERTIES LABELS cluster TIMEOUT 900
      SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in [0-9.]+s"
      FIXTURES_REQUIRED ${sandbox} RESOURCE_LOCK ${sandbox})
  endforeach()
endfunction()

brolga_sandbox_tests(sandbox BROLGA_SANDBOX= 0)
brolga_sandbox_tests(second_sandbox BROLGA_SANDBOX=second 1)
