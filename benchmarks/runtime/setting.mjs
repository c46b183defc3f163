// The twin of setting.py.
export const { url, measure, payload, pipe, stride } = JSON.parse(process.env.BENCHMARK);

export const now = () => Number(process.hrtime.bigint()) / 1e9;

const payloads = Array.from({ length: 10007 }, (_, n) => ({ ...payload, user_id: payload.user_id + 7 * n }));
let turn = 0;
export const nextPayload = () => payloads[turn++ % payloads.length];
