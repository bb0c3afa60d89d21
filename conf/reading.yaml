# How logs are read. docs/logs.md explains each key.
input: ??? # a file, a folder or a glob
format: detect
tools: null
error_pattern: {}
bad_records: null
opt_out_list: null
