-- A plain add is batches without steps, and ends here.
if not request.steps then
  keep_answer(0)
  apply(request.batches, skip_added(request.batches, {}))
  return 0
end
