// The twin of setting.py.
export const { url, measure, payload, pipe, stride } = JSON.parse(process.env.BENCHMARK);

export const now = () => Number(process.hrtime.bigint()) / 1e9;
