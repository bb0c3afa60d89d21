# python -m rwx_lightning.review action=open input=sessions.jsonl output=project
# python -m rwx_lightning.review action=collect input=project output=corrections
# Every key is explained in docs/corrections.md.
defaults:
  - command
  - reading
  - _self_

action: ??? # open or collect
input: null
output: ???
dropped: null # a dropped.jsonl of curate's, besides those beside the project's inputs

select: all # or flagged, or failed
editor:
  editable_fields: [thought, action]
  show_diff: true
  show_edit_distance: true
  allow_reset: true
  require_reason_on_edit: true
  edit_final_answer: true
port: 8000
serve: true

keep_unedited: false
