# Turns SOURCE, a page of docs/, into the man page PAGE. Run by Manual.cmake.

file(READ ${SOURCE} text)
string(FIND "${text}" "\n" end_of_title)
string(SUBSTRING "${text}" ${end_of_title} -1 text)
string(REGEX REPLACE "\n#(#+ )" "\n\\1" text "${text}")
# A terminal cannot follow a link within the page.
string(REGEX REPLACE "\\[([^][]+)\\]\\(#[^)]*\\)" "\\1" text "${text}")
string(REGEX REPLACE "\\[([^][]+\\.md)\\]\\([^)]*\\)" "\\1" text "${text}")
file(WRITE ${PAGE} "# NAME\n\n${NAME} - ${SUMMARY}\n\n# DESCRIPTION\n${text}
# SEE ALSO\n\n**brolga**(1). The pages that end in .md are installed in share/doc/brolga/docs.\n")

execute_process(COMMAND ${LOWDOWN} -Tman --out-no-smarty ${PAGE}
  OUTPUT_VARIABLE roff COMMAND_ERROR_IS_FATAL ANY)
# A table's last column has the prose, so it gets the spare width.
string(REPLACE " expand allbox;" " allbox;" roff "${roff}")
string(REPLACE " l.\n" " lx.\n" roff "${roff}")
# The first line asks for tbl. Keys and paths must not be hyphenated, nor cells stretched.
file(WRITE ${PAGE}
  "'\\\" t\n.TH ${NAME} ${SECTION} \"\" \"Brolga ${VERSION}\"\n.nr HY 0\n.nh\n.ad l\n${roff}")
