"""`task=tool_errors`: failed calls over the calls whose results were checked, beside task success."""
