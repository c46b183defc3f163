return read_records(request.keys)
