# Gives the installed files the names and places that Debian expects.
set(share "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share")
execute_process(COMMAND gzip -9n "${share}/man/man1/tally.1" COMMAND_ERROR_IS_FATAL ANY)
file(RENAME "${share}/doc/tally/LICENSE" "${share}/doc/tally/copyright")
file(RENAME "${share}/zsh/site-functions" "${share}/zsh/vendor-completions")
