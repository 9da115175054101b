# Faults in training, scoring and publishing a model. See removals.py for the keys.

# Embeddings

- name: padding-rows-left-as-new-rows
  file: adapt/embeddings/rows.py
  old: |-
    model.resize_token_embeddings(size, mean_resizing=False)
        for matrix, rows in zip(token_matrices(model), filled, strict=True):
            matrix[: len(rows)] = rows
  new: |-
    had = model.config.vocab_size
        model.resize_token_embeddings(size, mean_resizing=False)
        for matrix, rows in zip(token_matrices(model), filled, strict=True):
            matrix[had : len(rows)] = rows[had:]
  test: tests/embeddings/test_initial.py::test_new_rows_are_means_by_id_in_a_padded_matrix[5-320-True]

- name: padded-matrix-shrinks
  file: adapt/embeddings/rows.py
  old: max(len(pieces), len(model.get_input_embeddings().weight))
  new: len(pieces)
  test: tests/embeddings/test_initial.py::test_new_rows_are_means_by_id_in_a_padded_matrix[5-320-True]

- name: padding-in-the-mean
  file: adapt/embeddings/rows.py
  old: rows[lengths == 0] = known.mean(0)
  new: rows[lengths == 0] = matrix.float().mean(0)
  test: tests/embeddings/test_initial.py::test_new_rows_are_means_by_id_in_a_padded_matrix[5-320-True]

- name: untied-head-not-initialised
  file: adapt/embeddings/rows.py
  old: '[*embedding.parameters(), *head.parameters()]'
  new: embedding.parameters()
  test: tests/embeddings/test_initial.py::test_new_rows_are_means_by_id_in_a_padded_matrix[50-350-False]

- name: embedding-scale-skipped
  file: adapt/modeling/packed.py
  old: float(getattr(embedding, "embed_scale", 1))
  new: '1.0'
  test: tests/modeling/test_packed.py::test_loss_and_gradient_are_the_models_own[gemma3_text-True]

- name: embedding-class-replaced
  file: adapt/embeddings/rows.py
  old: model.resize_token_embeddings(size, mean_resizing=False)
  new: model.resize_token_embeddings(size, mean_resizing=False).__class__ = torch.nn.Embedding
  test: tests/embeddings/test_initial.py::test_old_tokens_keep_their_logits[gemma3_text]

- name: tied-matrices-trained-apart
  file: adapt/modeling/packed.py
  old: 'if head.weight is not embedding.weight:'
  new: 'if True:'
  test: tests/training/test_stages.py::test_a_stage_trains_its_part_alone_and_saves_what_it_learnt[llama-True-lora]

- name: untied-head-stays-frozen
  file: adapt/training/stages.py
  old: 'for rows in packed.matrices:'
  new: 'for rows in packed.matrices[:1]:'
  test: tests/training/test_stages.py::test_a_stage_trains_its_part_alone_and_saves_what_it_learnt[llama-False-new_rows]

- name: untied-head-not-in-checkpoints
  file: adapt/training/checkpoints.py
  old: tensors[name] = parameter.detach()
  new: |-
    if "output_rows" not in name:
                tensors[name] = parameter.detach()
  test: tests/training/test_survival.py::test_new_rows_of_both_untied_matrices_come_through_a_resume

- name: masked-rows-still-decay
  file: adapt/training/stages.py
  old: rows.new.requires_grad_()
  new: |-
    rows.new.requires_grad_()
                rows.old.requires_grad_().register_hook(torch.zeros_like)
  test: tests/training/test_stages.py::test_a_stage_trains_its_part_alone_and_saves_what_it_learnt[llama-True-new_rows]

- name: unknown-sharding-accepted
  file: adapt/pipeline/launch.py
  old: 'if not (engine == "NO" or engine.startswith("MULTI_") or accelerator.is_fsdp2):'
  new: 'if False:'
  test: tests/training/test_ranks.py::test_an_engine_that_shards_in_its_own_way_is_refused

- name: resized-under-the-launcher
  file: adapt/pipeline/run.py
  old: folder = RunFolder(recipe.folder)
  new: |-
    folder = RunFolder(recipe.folder)
        start_accelerator(recipe.training.precision)
  test: tests/pipeline/test_steps.py::test_the_vocabulary_is_resized_once_and_before_anything_can_shard_the_model

- name: resized-at-every-start
  file: adapt/pipeline/folder.py
  old: 'if is_current(folder, fingerprint):'
  new: 'if folder.name != "initial" and is_current(folder, fingerprint):'
  test: tests/pipeline/test_steps.py::test_the_vocabulary_is_resized_once_and_before_anything_can_shard_the_model

- name: new-rows-too-large
  file: adapt/embeddings/rows.py
  old: mode="mean"
  new: mode="sum"
  test: tests/embeddings/test_initial.py::test_new_rows_are_means_by_id_in_a_padded_matrix[5-320-True]

- name: new-rows-alike
  file: adapt/embeddings/rows.py
  old: _TIE_BREAKING_NOISE = 0.05
  new: _TIE_BREAKING_NOISE = 0
  test: tests/embeddings/test_initial.py::test_anagrams_start_apart

- name: training-goes-on-after-nan
  file: adapt/training/loop.py
  old: 'if not all(map(math.isfinite, figures)):'
  new: 'if False:'
  test: tests/training/test_survival.py::test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint

- name: harmful-fit-is-kept
  file: adapt/embeddings/choosing.py
  old: ' and other_loss < _MOST_HARM * other_before'
  new: ''
  test: tests/embeddings/test_fitting.py::test_a_graft_that_harms_other_text_gives_way_to_calibration

# Training

- name: replay-never-mixed-in
  file: adapt/training/batches.py
  old: Fraction(str(replay_share)) if "replay" in totals else Fraction(0)
  new: Fraction(0)
  test: tests/training/test_batches.py::test_the_mix_follows_weights_and_replay_share_and_is_counted_truly

- name: mix-reported-in-rows
  file: adapt/training/batches.py
  old: 'stream.name: rows * self.row_tokens'
  new: 'stream.name: rows'
  test: tests/training/test_batches.py::test_the_mix_follows_weights_and_replay_share_and_is_counted_truly

- name: forgetting-not-scored
  file: adapt/pipeline/reporting.py
  old: ', "replay": splits.held_out("replay", limit)'
  new: ''
  test: tests/pipeline/test_steps.py::test_a_result_that_is_worse_than_its_base_says_so

- name: micro-batches-weigh-alike
  file: adapt/training/learner.py
  old: accelerator.num_processes / targets
  new: 1 / len(batches) / (batch.targets != IGNORE).sum()
  test: tests/training/test_stages.py::test_uneven_micro_batches_give_the_gradient_of_one_batch

- name: gradient-shrinks-with-ranks
  file: adapt/training/learner.py
  old: accelerator.num_processes / targets
  new: 1 / targets
  test: tests/training/test_ranks.py::test_two_ranks_stop_together_and_one_goes_on

- name: launcher-divides-the-loss-again
  file: adapt/pipeline/launch.py
  old: accelerator.gradient_accumulation_steps = 1
  new: ''
  test: tests/training/test_ranks.py::test_the_launchers_accumulation_does_not_divide_the_loss_again

- name: mask-of-ones-joins-documents
  file: adapt/modeling/packed.py
  old: use_cache=False
  new: use_cache=False, attention_mask=torch.ones_like(positions)
  test: tests/modeling/test_packed.py::test_a_document_does_not_see_the_one_before_it[llama-sdpa]

- name: cache-joins-documents
  file: adapt/modeling/packed.py
  old: use_cache=False
  new: use_cache=True
  test: tests/modeling/test_packed.py::test_a_document_does_not_see_the_one_before_it[llama-eager]

- name: positions-run-across-documents
  file: adapt/training/batches.py
  old: np.where(starts, columns, 0)
  new: np.zeros(shape, int)
  test: tests/training/test_batches.py::test_a_pass_trains_on_every_token_after_its_own_predecessor

- name: document-predicted-from-the-last
  file: adapt/training/batches.py
  old: np.where(begins, self.start_id, before)
  new: before
  test: tests/training/test_batches.py::test_a_pass_trains_on_every_token_after_its_own_predecessor

- name: end-token-masked-as-padding
  file: adapt/training/batches.py
  old: starts[index, place] = tokens, begins
  new: starts[index, place] = np.where(tokens == self.end_id, IGNORE, tokens.astype(int)), begins
  test: tests/training/test_batches.py::test_a_pass_trains_on_every_token_after_its_own_predecessor

- name: end-of-turn-not-learnt
  file: adapt/training/conversations.py
  old: 'last += next((gap + 1 for gap, token in enumerate(ids[last : last + 2]) if token in special), 0)'
  new: ''
  test: tests/training/test_conversations.py::test_only_the_assistants_words_and_their_end_are_targets[None]

- name: every-pass-in-one-order
  file: adapt/training/batches.py
  old: pass_order(self.seed, source, epoch, count)
  new: pass_order(self.seed, source, 0, count)
  test: tests/training/test_batches.py::test_a_row_depends_on_the_seed_and_its_number_alone

- name: resume-replays-the-data
  file: adapt/training/loop.py
  old: figures, done, score = self.step(step),
  new: figures, done, score = self.step(step - steps.start + self.stage.steps.start),
  test: tests/training/test_survival.py::test_a_signal_saves_and_stops_and_the_same_command_resumes[15-5]

- name: resume-forgets-the-optimiser
  file: adapt/training/checkpoints.py
  old: sharded.load(_tensors(model, optimizer),
  new: sharded.load(_tensors(model, None),
  test: tests/training/test_survival.py::test_a_signal_saves_and_stops_and_the_same_command_resumes[15-5]

- name: resume-on-other-data
  file: adapt/pipeline/record.py
  old: 'if keys:'
  new: 'if False:'
  test: tests/pipeline/test_record.py::test_a_change_that_invalidates_checkpoints_is_refused_by_name[data.target.0.limit=9KB-data.target]

- name: ranks-wait-in-a-collective
  file: adapt/pipeline/launch.py
  old: |-
    with gate:
            pass
  new: ''
  test: tests/training/test_ranks.py::test_waiting_ranks_do_not_time_out_during_a_long_preparation

- name: tokens-cached-by-corpus-alone
  file: adapt/pipeline/preparation.py
  old: ensure(folder.tokens, prints["tokenizer"],
  new: ensure(folder.tokens, prints["corpus"],
  test: tests/pipeline/test_steps.py::test_another_tokenizer_at_the_same_path_and_size_gets_its_own_tokens

- name: tokenizer-known-by-its-size
  file: adapt/hub.py
  old: 'path.name: file_digest(path)'
  new: 'path.name: path.stat().st_size'
  test: tests/pipeline/test_steps.py::test_another_tokenizer_at_the_same_path_and_size_gets_its_own_tokens

- name: half-written-step-is-used
  file: adapt/pipeline/folder.py
  old: |-
    with atomic_folder(folder) as draft:
                summary
  new: |-
    with atomic_folder(folder) as draft:
                folder.mkdir(exist_ok=True)
                write_json(folder / STEP_RECORD, {"fingerprint": fingerprint, "summary": {}})
                summary
  test: tests/pipeline/test_steps.py::test_a_half_written_step_is_never_used

- name: new-wandb-run-on-resume
  file: adapt/pipeline/record.py
  old: run_id = earlier.run_id
  new: pass
  test: tests/training/test_survival.py::test_a_crash_rolls_the_log_back_and_stays_one_wandb_run

- name: wandb-without-a-step-axis
  file: adapt/training/tracking.py
  old: tracker.run.define_metric("*", step_metric="step")
  new: ''
  test: tests/training/test_survival.py::test_a_crash_rolls_the_log_back_and_stays_one_wandb_run

- name: wandb-drops-repeated-steps
  file: adapt/training/tracking.py
  old: for k, v in figures.items()})
  new: for k, v in figures.items()}, step=figures["step"])
  test: tests/training/test_survival.py::test_a_crash_rolls_the_log_back_and_stays_one_wandb_run

- name: log-keeps-rolled-back-steps
  file: adapt/training/tracking.py
  old: whole_lines[:steps] if json.loads(line)["step"] <= steps
  new: whole_lines
  test: tests/training/test_survival.py::test_a_crash_rolls_the_log_back_and_stays_one_wandb_run

- name: every-rank-logs
  file: adapt/training/loop.py
  old: |-
    if self.accelerator.is_main_process:
                    append_metrics
  new: |-
    if True:
                    append_metrics
  test: tests/training/test_ranks.py::test_two_ranks_stop_together_and_one_goes_on

# Scoring

- name: bits-per-token
  file: adapt/evaluation/likelihood.py
  old: '[len(text.encode()) for text in documents]'
  new: '[len(ids) for ids in model.vocabulary.encode(documents)]'
  test: tests/evaluation/test_likelihood.py::test_each_document_gets_its_own_bits_after_one_start_token_however_batched[True-0-1024]

- name: long-document-truncated
  file: adapt/modeling/scoring.py
  old: done = end
  new: done = len(tokens)
  test: tests/modeling/test_scoring.py::test_a_document_longer_than_the_context_is_scored_whole

- name: overlap-scored-twice
  file: adapt/modeling/scoring.py
  old: tokens[done:end]
  new: tokens[first:end]
  test: tests/modeling/test_scoring.py::test_a_document_longer_than_the_context_is_scored_whole

- name: start-token-doubled
  file: adapt/modeling/scoring.py
  old: '[start_id, *tokens['
  new: '[start_id, start_id, *tokens['
  test: tests/modeling/test_scoring.py::test_bits_per_byte_is_the_models_own_loss_however_it_is_batched[True-0]

- name: encoding-adds-its-own-start-token
  file: adapt/tokenizer/text.py
  old: list(texts), add_special_tokens=False
  new: list(texts)
  test: tests/tokenizer/test_families.py::test_the_name_of_a_special_token_stays_text[small gemma]

- name: training-rows-lack-a-start-token
  file: adapt/training/batches.py
  old: np.full(shape, self.start_id)
  new: np.full(shape, self.end_id)
  test: tests/training/test_batches.py::test_a_pass_trains_on_every_token_after_its_own_predecessor

- name: no-rule-for-a-base-without-bos
  file: adapt/tokenizer/text.py
  old: self.end_id if bos is None else bos
  new: bos or 0
  test: tests/modeling/test_scoring.py::test_bits_per_byte_is_the_models_own_loss_however_it_is_batched[False-1]

- name: padding-is-scored
  file: adapt/modeling/scoring.py
  old: torch.full_like(inputs, IGNORE)
  new: torch.full_like(inputs, padding)
  test: tests/modeling/test_scoring.py::test_bits_per_byte_is_the_models_own_loss_however_it_is_batched[True-0]

# Exporting and publishing

- name: gguf-ids-not-compared
  file: adapt/release/gguf/conversion.py
  old: 'if theirs != ours.ids:'
  new: 'if False:'
  test: tests/release/test_gguf.py::test_other_ids_under_llama_tokenize_are_refused

- name: converter-guesses-the-splitter
  file: adapt/release/gguf/converter.py
  old: 'model.get_vocab_base_pre = lambda *_: splitter'
  new: pass
  test: tests/release/test_gguf.py::test_khmer_is_converted_though_it_changes_the_converter_s_probe

- name: stale-sentencepiece-file-shipped
  file: adapt/tokenizer/building.py
  old: copy_chat_templates(base.folder, folder)
  new: copy_files(base.folder, folder)
  test: tests/tokenizer/test_families.py::test_the_chat_template_survives_and_nothing_stale_does[mistral]

- name: adapter-left-unmerged
  file: adapt/training/stages.py
  old: _merge_lora(packed.body)
  new: pass
  test: tests/training/test_stages.py::test_a_stage_trains_its_part_alone_and_saves_what_it_learnt[llama-True-lora]

- name: padding-ids-can-be-sampled
  file: adapt/embeddings/initial.py
  old: suppress_tokens = unused or None
  new: suppress_tokens = None
  test: tests/embeddings/test_initial.py::test_padding_rows_are_never_sampled

- name: public-by-default
  file: adapt/recipe/hub.py
  old: 'private: bool = True'
  new: 'private: bool = False'
  test: tests/release/test_upload.py::test_nothing_goes_to_a_public_repository_unasked

- name: private-push-to-a-public-repository
  file: adapt/release/upload.py
  old: 'if hub.private and not is_private:'
  new: 'if False:'
  test: tests/release/test_upload.py::test_push_sends_nothing_to_a_public_repository_unasked

- name: gated-base-without-a-remedy
  file: adapt/hub.py
  old: f"{what} is gated. Accept its terms on its Hub page, then {_LOG_IN}."
  new: str(error)
  test: tests/release/test_upload.py::test_a_gated_base_is_refused_first[401]

- name: write-access-found-out-late
  file: adapt/release/upload.py
  old: api.auth_check(repo, write=True)
  new: ''
  test: tests/release/test_upload.py::test_a_target_without_write_access_is_refused_first

- name: failed-upload-leaves-it-public
  file: adapt/release/upload.py
  old: deleted, added = map(
  new: |-
    api.update_repo_settings(repo, private=hub.private)
            deleted, added = map(
  test: tests/release/test_upload.py::test_a_failed_upload_loses_nothing_and_publishes_nothing

- name: binding-licence-replaced
  file: adapt/release/licence.py
  old: if wanted is None or self.binds_derivatives else
  new: if wanted is None else
  test: tests/release/test_card.py::test_a_llama_derivative_keeps_its_licence_and_conflicts_are_flagged

- name: required-name-not-flagged
  file: adapt/release/licence.py
  old: 'if not _letters(name).startswith(_letters(prefix)):'
  new: 'if False:'
  test: tests/release/test_card.py::test_a_llama_derivative_keeps_its_licence_and_conflicts_are_flagged

- name: licence-conflict-not-flagged
  file: adapt/release/licence.py
  old: 'if self.binds_derivatives and wanted not in (None, self.id, self.name):'
  new: 'if False:'
  test: tests/release/test_card.py::test_a_llama_derivative_keeps_its_licence_and_conflicts_are_flagged

- name: notices-left-behind
  file: adapt/release/card.py
  old: inherited.write_notices(folder)
  new: ''
  test: tests/release/test_card.py::test_a_llama_derivative_keeps_its_licence_and_conflicts_are_flagged

- name: attribution-left-out
  file: adapt/release/licence.py
  old: 'attribution: str = "Built with Llama"'
  new: 'attribution: str = ""'
  test: tests/release/test_card.py::test_a_llama_derivative_keeps_its_licence_and_conflicts_are_flagged
