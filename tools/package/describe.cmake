# Has the program `weft` write its man pages and completions into the folder `share`.
file(REMOVE_RECURSE ${share})
file(MAKE_DIRECTORY ${share}/bash-completion/completions ${share}/zsh/vendor-completions)
execute_process(COMMAND ${weft} manual ${share}/man COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND gzip -9 --no-name --recursive ${share}/man COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${weft} completion bash COMMAND_ERROR_IS_FATAL ANY
  OUTPUT_FILE ${share}/bash-completion/completions/weft)
execute_process(COMMAND ${weft} completion zsh COMMAND_ERROR_IS_FATAL ANY
  OUTPUT_FILE ${share}/zsh/vendor-completions/_weft)
