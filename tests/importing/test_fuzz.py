"""A broken LiteLLM file is imported or refused with its cause. No call is made."""

import os

import yaml

from tests.support import Gateway
from tests.support.fuzzing import JUNK, damaged, fuzz, mutated

FILE = """\
model_list:
  - model_name: chat
    litellm_params: &main
      {model: openai/gpt-4o, api_key: os.environ/FUZZ_KEY, api_base: "http://127.0.0.1:9/v1", rpm: 300, order: 1}
    model_info: {input_cost_per_token: 3.0e-6, output_cost_per_token: 0.000012, max_tokens: 4096, mode: chat}
  - model_name: chat
    litellm_params: {<<: *main, api_key: made-up, weight: 2, timeout: 30, extra_headers: {X-Team: a}, temperature: 0}
  - model_name: cloud
    litellm_params: {model: azure/mine, litellm_credential_name: shared, api_version: "2024-10-21"}
    model_info: {base_model: azure/gpt-4o, access_groups: [all]}
  - model_name: claude/*
    litellm_params: {model: bedrock/*, aws_access_key_id: a, aws_secret_access_key: b, aws_region_name: us-east-1}
credential_list:
  - {credential_name: shared, credential_values: {api_key: made-up-too, api_base: "http://127.0.0.1:9"}}
environment_variables: {FUZZ_KEY: made-up-as-well}
router_settings: {model_group_alias: {gpt-4: chat, hidden: {model: chat}}, fallbacks: [{chat: [cloud]}]}
litellm_settings: {default_fallbacks: [chat], context_window_fallbacks: [{cloud: [chat]}]}
general_settings: {master_key: sk-made-up-0123456789}
"""
ODD = [*JUNK, float("inf"), float("nan"), 1e308, "*", "/", "\0", "os.environ/", "http://[", "²", "1e999999999"]
SYNTAX = [b"*main", b"&a [*a]", b"!!binary ", b"!!set ", b"!!int ", b"!!bool ", b"!!timestamp ", b"2024-13-45", b"? "]
SYNTAX += [b"\ninclude: absent.yaml\n", b'\ninclude: "\\0"\n', b"\n---\n", b"\t", b"0x", b"9" * 5000]


def test_a_mutated_litellm_file_is_imported_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})  # the file may name any vendor's variables
    cli, path, sections = Gateway(tmp_path / "gateway"), tmp_path / "config.yaml", yaml.safe_load(FILE)

    def case(dice):
        if dice.random() < 0.3:
            path.write_bytes(damaged(dice, FILE.encode(), SYNTAX))
        else:
            path.write_text(yaml.safe_dump(mutated(dice, sections, junk=ODD)))
        result = cli.invoke("import", "litellm", path, "--dry-run")
        assert result.exit_code == 0 or "Error: " in result.stderr
        return result.exit_code == 0

    fuzz(case, 30)
