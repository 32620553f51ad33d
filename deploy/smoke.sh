#!/bin/sh
# Checks a running gateway with curl alone: health, the model list, a bad key, and each format whole and streamed.
# It makes eight small requests, which are charged to KEY. A KEY of - is read from standard input.
# MODEL is by default the first that the gateway lists. Exit status: 0 if all is well, 1 if not, 2 on misuse.
set -u

if [ $# -lt 2 ] || [ $# -gt 3 ]; then
    echo "usage: $0 URL KEY [MODEL]" >&2
    exit 2
fi
if ! command -v curl >/dev/null; then
    echo "$0 needs curl" >&2
    exit 2
fi

# Each helper leaves its answer in a variable, so that the script needs no program but curl.
trim() {
    trimmed=${1#"${1%%[![:space:]]*}"}
    trimmed=${trimmed%"${trimmed##*[![:space:]]}"}
}

# Escapes for a quoted string of JSON or of curl's configuration, and for a URL's path.
escape() {
    rest=$1 quoted='' encoded=''
    while [ -n "$rest" ]; do
        char=${rest%"${rest#?}"} rest=${rest#?}
        case $char in [\"\\]) quoted=$quoted\\$char ;; *) quoted=$quoted$char ;; esac
        case $char in [\ \"\\%?#]) encoded=$encoded$(printf '%%%02X' "'$char") ;; *) encoded=$encoded$char ;; esac
    done
}

trim "$1"
url=${trimmed%"${trimmed##*[!/]}"}
url=${url%/v1}
url=${url%/v1beta}
key=$2
[ "$key" != - ] || read -r key
trim "$key"
escape "$trimmed"
key=$quoted
trim "${3-}"
model=$trimmed
failures=0

# request HEADER PATH [BODY] sets $status and $reply. The header goes by standard input, where `ps` cannot see it.
request() {
    # As the route's official SDK, since a front may let curl through and refuse those.
    case $2 in
    /v1/messages) agent='Anthropic/Python 2.0.0' ;;
    /v1beta/*) agent='google-genai-sdk/2.0.0 gl-python/3.12.0' ;;
    *) agent='OpenAI/Python 3.0.0' ;;
    esac
    reply=$(printf 'header = "%s"\n' "$1" | curl --disable --config - --silent --show-error --globoff \
        --connect-timeout 10 --max-time 180 --user-agent "$agent" --write-out '\n%{http_code}' \
        --header 'Content-Type: application/json' ${3+--data-binary "$3"} --url "$url$2" 2>&1)
    curl_status=$?
    status=${reply#"${reply%???}"}
    trim "${reply%???}"
    reply=$trimmed
}

# expect NAME STATUS [PATTERN] judges the last request. A stream fails after its 200, so the body counts too.
expect() {
    # shellcheck disable=SC2254
    case $curl_status:$status:$reply in
    0:200:*'"error":{'* | 0:200:*'"error": {'*) ;;
    0:"$2":${3-*})
        printf 'ok    %s\n' "$1"
        return 0
        ;;
    esac
    # A stream's trouble is at its end.
    [ "$status" != 200 ] || reply=${reply##*data:}
    printf 'FAIL  %s: HTTP %s: %.400s\n' "$1" "$status" "$reply"
    case $status:$reply in
    403:'{"'*) ;;
    403:*) printf '      Something in front refuses the user agent %s. In Cloudflare, turn off "Block AI bots".\n' "$agent" ;;
    esac
    failures=$((failures + 1))
    return 1
}

bearer="Authorization: Bearer $key"

request 'Accept: */*' /healthz
expect health 200 || [ "$status" != 000 ] || exit 1

request 'Authorization: Bearer not-a-key' /v1/chat/completions '{"model":"any","messages":[]}'
expect 'a bad key is refused' 401

request "$bearer" /v1/models
expect 'model list' 200 '*"data"*' || exit 1
if [ -z "$model" ]; then
    case $reply in
    *'"data"'*'"id"'*) model=${reply#*\"data\"*\"id\"*\"} model=${model%%\"*} ;;
    *)
        echo 'FAIL  the gateway lists no model: add one, or give MODEL'
        exit 1
        ;;
    esac
fi
escape "$model"
printf '      using the model %s\n' "$model"

named="\"model\":\"$quoted\""
messages='"messages":[{"role":"user","content":"Say hi."}],"max_tokens":1024'
input='"input":"Say hi.","max_output_tokens":1024'
contents='{"contents":[{"role":"user","parts":[{"text":"Say hi."}]}],"generationConfig":{"maxOutputTokens":1024}}'
anthropic="x-api-key: $key\"
header = \"anthropic-version: 2023-06-01"

request "$bearer" /v1/chat/completions "{$named,$messages}"
expect 'Chat, whole' 200 '*"choices"*"content"*'
request "$bearer" /v1/chat/completions "{$named,$messages,\"stream\":true}"
expect 'Chat, streamed' 200 '*data:*"delta"*[[]DONE]'

request "$bearer" /v1/responses "{$named,$input}"
expect 'Responses, whole' 200 '*"output"*'
request "$bearer" /v1/responses "{$named,$input,\"stream\":true}"
expect 'Responses, streamed' 200 '*response.created*response.*complete*'

request "$anthropic" /v1/messages "{$named,$messages}"
expect 'Messages, whole' 200 '*"stop_reason"*'
request "$anthropic" /v1/messages "{$named,$messages,\"stream\":true}"
expect 'Messages, streamed' 200 '*message_start*message_stop*'

request "x-goog-api-key: $key" "/v1beta/models/$encoded:generateContent" "$contents"
expect 'Gemini, whole' 200 '*"finishReason"*'
request "x-goog-api-key: $key" "/v1beta/models/$encoded:streamGenerateContent?alt=sse" "$contents"
expect 'Gemini, streamed' 200 '*data:*"finishReason"*'

if [ "$failures" -gt 0 ]; then
    echo "$failures of 11 checks failed."
    exit 1
fi
echo 'All 11 checks passed.'
