# Faults in reading text and in making a tokenizer. See removals.py for the keys.

# Extending a tokenizer

- name: sentencepiece-pieces-as-added-tokens
  file: adapt/tokenizer/added.py
  old: spec = _with_entries(base, kept)
  new: |-
    spec = with_added_tokens(base.spec, kept)
            spec["added_tokens"] = [token | {"normalized": False} for token in spec["added_tokens"]]
  test: tests/tokenizer/test_add_tokens.py::test_pieces_are_converted_for_the_base[mistral]

- name: accented-token-decodes-as-bytes
  file: adapt/tokenizer/added.py
  old: ' and (data.isascii() or not BYTE_ALPHABET.issuperset(data.decode()))'
  new: ''
  test: tests/tokenizer/test_add_tokens.py::test_a_piece_that_would_decode_as_bytes_is_left_out

- name: space-marker-left-in-pieces
  file: adapt/tokenizer/added.py
  old: each.piece.replace(METASPACE, " ").encode()
  new: each.piece.encode()
  test: tests/tokenizer/test_add_tokens.py::test_pieces_are_converted_for_the_base[gpt2]

- name: new-tokens-on-the-slow-added-list
  file: adapt/tokenizer/extend.py
  old: bool(base.rebuilt_for) and splitter.name == "script"
  new: splitter.name == "script"
  test: tests/tokenizer/test_families.py::test_the_list_of_added_tokens_grows_only_where_transformers_forces_it[small qwen3]

- name: merges-learnt-apart-from-the-base
  file: adapt/tokenizer/segmenting.py
  old: models.BPE(model["vocab"], model["merges"], **options)
  new: models.BPE(model["vocab"], [], **options)
  test: tests/tokenizer/test_extend.py::test_merges_continue_from_the_base_segmentation

- name: lookup-hides-unreachable-tokens
  file: adapt/tokenizer/report.py
  old: model.ignore_merges, False
  new: model.ignore_merges, model.ignore_merges
  test: tests/tokenizer/test_extend.py::test_a_token_that_merges_cannot_reach_is_counted_though_a_lookup_finds_it

- name: unused-tokens-not-counted
  file: adapt/tokenizer/report.py
  old: len({*new}.difference(chain.from_iterable(result.encode(held_out))))
  new: '0'
  test: tests/tokenizer/test_families.py::test_every_new_token_forms_from_its_own_bytes[small gpt2]

- name: words-cut-at-marks
  file: adapt/tokenizer/extend.py
  old: best = script_splitter(own, targets, texts)
  new: best = own
  test: tests/tokenizer/test_extend.py::test_the_floor_of_the_base_regex_is_reported_and_lifted[\u0cae\u0cb3\u0cc6\u0c97\u0cbe\u0cb2\u0ca6\u0cb2\u0ccd\u0cb2\u0cbf]

- name: words-cut-at-joiners
  file: adapt/tokenizer/targets.py
  old: shared)) + _JOINERS
  new: shared))
  test: tests/tokenizer/test_extend.py::test_the_floor_of_the_base_regex_is_reported_and_lifted[\u0cac\u0ccd\u0caf\u0cbe\u0c82\u0c95\u0ccd\u200c\u0c97\u0cb3\u0cc1]

- name: floor-ignores-the-splitter
  file: adapt/tokenizer/report.py
  old: sum(len(split(text)) for text in texts)
  new: total_words(texts)
  test: tests/tokenizer/test_extend.py::test_the_floor_of_the_base_regex_is_reported_and_lifted[\u0cae\u0cb3\u0cc6\u0c97\u0cbe\u0cb2\u0ca6\u0cb2\u0ccd\u0cb2\u0cbf]

- name: english-gets-new-tokens
  file: adapt/tokenizer/extend.py
  old: targets.claims(data) and len(
  new: len(
  test: tests/tokenizer/test_extend.py::test_english_keeps_its_ids_even_as_the_larger_part

- name: special-tokens-renumbered
  file: adapt/tokenizer/base.py
  old: 'token["content"]: token["id"] for token in base.spec["added_tokens"]'
  new: ''
  test: tests/tokenizer/test_families.py::test_old_ids_stay_and_new_ones_follow[small qwen3]

- name: moved-ids-accepted
  file: adapt/tokenizer/report.py
  old: 'if moved or lost > 0:'
  new: 'if lost > 0:'
  test: tests/tokenizer/test_extend.py::test_a_result_that_moves_an_old_id_is_refused

- name: model-config-keeps-stale-ids
  file: adapt/embeddings/initial.py
  old: (model.config, model.generation_config)
  new: (model.generation_config,)
  test: tests/pipeline/test_steps.py::test_both_configs_follow_special_tokens_to_their_new_ids

- name: family-class-rebuilds-the-splitter
  file: adapt/tokenizer/folder.py
  old: '"tokenizer_class": "PreTrainedTokenizerFast",'
  new: ''
  test: tests/tokenizer/test_families.py::test_the_list_of_added_tokens_grows_only_where_transformers_forces_it[small qwen3]

- name: imposed-splitter-overlooked
  file: adapt/tokenizer/base.py
  old: imposed = imposed_spec(folder, config, autoload)
  new: imposed = None
  test: tests/tokenizer/test_families.py::test_auto_tokenizer_follows_the_file[small qwen2]

- name: loaded-ids-not-compared
  file: adapt/tokenizer/autoload.py
  old: 'if found != expected:'
  new: 'if False:'
  test: tests/tokenizer/test_extend.py::test_verify_catches_a_class_that_discards_the_splitting

- name: regex-flag-carried-over
  file: adapt/tokenizer/folder.py
  old: '"fix_mistral_regex",'
  new: ''
  test: tests/tokenizer/test_extend.py::test_a_large_tokenizer_draws_no_warning_about_its_regex

# Unicode

- name: reading-turns-joiners-into-spaces
  file: adapt/corpus/sources.py
  old: document = value.encode().strip()
  new: document = value.replace("\u200c", " ").encode().strip()
  test: tests/corpus/test_cleaning.py::test_the_default_rewrites_no_character

- name: lossy-normaliser-by-default
  file: adapt/recipe/tokenizer.py
  old: '"nmt_nfkc"] = "none"'
  new: '"nmt_nfkc"] = "nmt_nfkc"'
  test: 'tests/tokenizer/test_scratch.py::test_the_defaults_lose_nothing[{''method'': ''bpe''}]'

- name: sentencepiece-keeps-its-own-nfkc
  file: adapt/tokenizer/sentencepiece_models.py
  old: '"normalization_rule_name": "identity",'
  new: ''
  test: tests/tokenizer/test_scratch.py::test_sentencepiece_and_auto_tokenizer_give_the_same_ids[none]

- name: corpus-normalised-by-default
  file: adapt/recipe/data.py
  old: Literal["none", "nfc"] = "none"
  new: Literal["none", "nfc"] = "nfc"
  test: tests/corpus/test_cleaning.py::test_the_default_rewrites_no_character

- name: normalised-texts-not-counted
  file: adapt/tokenizer/measuring.py
  old: return "normalized" if
  new: return "exact" if
  test: 'tests/tokenizer/test_scratch.py::test_lossy_choices_are_counted[{''method'': ''bpe'', ''pre_tokenizer'': ''whitespace''}]'

- name: tokens-learnt-before-normalising
  file: adapt/tokenizer/extend.py
  old: '[base.normalize(passage) for passage in sample.passages]'
  new: sample.passages
  test: tests/tokenizer/test_extend.py::test_merges_are_learnt_on_the_form_that_the_tokenizer_sees

- name: equivalent-text-counted-as-exact
  file: adapt/tokenizer/measuring.py
  old: return "equivalent"
  new: return "exact"
  test: tests/tokenizer/test_extend.py::test_merges_are_learnt_on_the_form_that_the_tokenizer_sees

- name: mixed-spellings-unreported
  file: adapt/corpus/passes.py
  old: split_letters=count_split_letters(text),
  new: ''
  test: tests/corpus/test_cleaning.py::test_mixed_spellings_are_reported_and_nfc_makes_them_one[asm-\u09df]

- name: zawgyi-unnoticed
  file: adapt/corpus/suspects.py
  old: get_zawgyi_probability(text) > 0.95
  new: get_zawgyi_probability(text) > 1
  test: tests/corpus/test_cleaning.py::test_zawgyi_is_measured_and_left_alone_and_karen_and_shan_are_not_suspected

- name: karen-taken-for-zawgyi
  file: adapt/corpus/suspects.py
  old: _zawgyi_detector().get_zawgyi_probability(text) > 0.95
  new: bool(re.search("[\u1060-\u1097]", text))
  test: tests/corpus/test_cleaning.py::test_zawgyi_is_measured_and_left_alone_and_karen_and_shan_are_not_suspected

# What a tokenizer is learnt from

- name: whole-corpus-held-in-memory
  file: adapt/tokenizer/sample.py
  old: 'for document in documents:'
  new: 'for document in list(documents):'
  test: tests/tokenizer/test_sample.py::test_the_sample_is_bounded_seeded_and_even

- name: sample-unseeded
  file: adapt/tokenizer/sample.py
  old: random.Random(seed)
  new: random.Random()
  test: tests/tokenizer/test_sample.py::test_the_sample_is_bounded_seeded_and_even

- name: sample-limit-ignored
  file: adapt/tokenizer/building.py
  old: documents(), settings.sample_size, seed
  new: documents(), 10**12, seed
  test: tests/tokenizer/test_sample.py::test_a_trainer_gets_short_passages_of_a_long_line_and_no_more_than_the_limit

- name: long-runs-reach-the-trainer
  file: adapt/tokenizer/sample.py
  old: 'for passage in passages_of(document):'
  new: 'for passage in [document]:'
  test: tests/tokenizer/test_sample.py::test_a_trainer_gets_short_passages_of_a_long_line_and_no_more_than_the_limit

- name: cut-inside-a-grapheme
  file: adapt/tokenizer/sample.py
  old: limit + 1 - len(last_grapheme) if len(last_grapheme) <= PASSAGE_LENGTH else limit
  new: limit
  test: tests/tokenizer/test_sample.py::test_a_long_document_is_cut_between_graphemes_without_loss[none]

- name: pair-counts-overflow
  file: adapt/tokenizer/merges.py
  old: bounds[:-1], dtype=np.int64
  new: bounds[:-1], dtype=np.int32
  test: tests/tokenizer/test_merges.py::test_counts_do_not_overflow

- name: long-documents-skipped
  file: adapt/tokenizer/sample.py
  old: 'for passage in passages_of(document):'
  new: 'for passage in [document] if len(document.encode()) <= 4192 else []:'
  test: 'tests/tokenizer/test_sample.py::test_documents_of_any_length_are_learnt_from[{''method'': ''unigram''}]'

- name: skipped-bytes-unreported
  file: adapt/tokenizer/sample.py
  old: used, seen - used)
  new: used, 0)
  test: tests/tokenizer/test_sample.py::test_the_sample_is_bounded_seeded_and_even

# Reading files

- name: text-split-at-unicode-separators
  file: adapt/corpus/readers/text.py
  old: enumerate(read_lines(file.path, source.encoding), 1)
  new: enumerate("".join(read_lines(file.path, source.encoding)).splitlines(True), 1)
  test: 'tests/corpus/test_formats.py::test_any_way_of_saving_gives_the_sample_or_names_the_cause[a.txt: clean]'

- name: json-split-at-unicode-separators
  file: adapt/corpus/readers/json_files.py
  old: enumerate(read_lines(file.path, source.encoding), 1)
  new: enumerate("".join(read_lines(file.path, source.encoding)).splitlines(), 1)
  test: 'tests/corpus/test_formats.py::test_any_way_of_saving_gives_the_sample_or_names_the_cause[a.jsonl: clean]'

- name: carriage-returns-kept
  file: adapt/corpus/readers/streams.py
  old: io.TextIOWrapper(stream, encoding)
  new: io.TextIOWrapper(stream, encoding, newline="")
  test: tests/corpus/test_formats.py::test_a_document_is_a_line_a_paragraph_or_a_file[paragraph-expected1]

- name: byte-order-mark-kept
  file: adapt/corpus/readers/streams.py
  old: line.removeprefix(_BOM) if starts_line else line
  new: line
  test: 'tests/corpus/test_formats.py::test_any_way_of_saving_gives_the_sample_or_names_the_cause[a.jsonl: BOM]'

- name: utf-16-read-as-utf-8
  file: adapt/corpus/readers/streams.py
  old: 'if head.count(0) > 1 + len(head) // 100:'
  new: 'if False:'
  test: tests/corpus/test_formats.py::test_utf_16_that_is_also_valid_utf_8_is_refused

- name: words-taken-for-missing-values
  file: adapt/corpus/readers/delimited.py
  old: row[first_column] if landmarks is None
  new: (None if row[first_column] in ("NA", "null", "nan") else row[first_column]) if landmarks is None
  test: 'tests/corpus/test_formats.py::test_any_way_of_saving_gives_the_sample_or_names_the_cause[a.csv: clean]'

- name: tsv-quote-swallows-rows
  file: adapt/corpus/readers/delimited.py
  old: file.format == "csv" or header.is_quoted or _tsv_is_quoted(file, source, header)
  new: 'True'
  test: tests/corpus/test_formats.py::test_a_stray_quote_swallows_no_tsv_rows

- name: open-quote-runs-to-the-end
  file: adapt/corpus/readers/delimited.py
  old: 'strict: bool = True'
  new: 'strict: bool = False'
  test: tests/corpus/test_formats.py::test_a_csv_quote_that_runs_on_is_located

- name: other-fields-must-keep-their-type
  file: adapt/corpus/readers/json_files.py
  old: yield unit, number, _field(record, column)
  new: |-
    if isinstance(record, dict) and any(
                type(record[key]) is not type(value) for key, value in head[0][2].items() if key in record
            ):
                record = Fault("a field changes its type")
            yield unit, number, _field(record, column)
  test: tests/corpus/test_formats.py::test_only_the_text_field_of_json_lines_is_read_and_bad_rows_are_located

- name: row-without-text-not-located
  file: adapt/corpus/readers/json_files.py
  old: Fault(f"no {column!r} field")
  new: None
  test: tests/corpus/test_formats.py::test_only_the_text_field_of_json_lines_is_read_and_bad_rows_are_located
