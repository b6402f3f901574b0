"""What the decoders and scores of a section mean, for a reader who was only sent the page."""

from pragdiv.reporting import names
from pragdiv.reporting.analysis.sections import Section

# The page's opening explains beam search, ES, RSA, the measure of likelihood and TTR.
DECODERS = {
    "greedy": "Takes the likeliest word at each step, without regard to the distractors.",
    "diverse_beam": "Beam search in groups, each of which avoids the words that earlier ones chose.",
    "topk": "Draws each word at random from the k likeliest. A higher temperature t evens their chances.",
    "nucleus": "Draws each word from the likeliest that together hold the probability p, at temperature t.",
    "minp": "Draws each word from those that are at least p times as likely as the best, at temperature t.",
    "typical": "Draws each word from those that are about as surprising as expected, up to probability p.",
    "es_control": "ES with a neutral stand-in for the distractors, to show what ES does without them.",
    "es_sample": "Draws each word at random by the scores of ES.",
    "rsa_sample": "Draws each word at random by the scores of RSA.",
    "rerank": "Draws several texts, and a guiding listener with the weight w helps to choose one.",
    "guided": "Beam search in which a guiding listener with the weight w reorders the words at each step.",
    "frontier": "Draws several texts with ES, and a guiding listener helps to choose one.",
    "faithful": "Draws and chooses texts with the help of a detector of the words that fit the target.",
    "reconstruct": "Prefers, among likely texts, those from which a guiding listener can recover the input.",
    "convention": "Weighs the words of a text against its chance with a partner who remembers the dialogue.",
    "human": "One of people's texts for each target.",
}
SCORES = {
    "accuracy": "The percentage of games in which the listener finds the target.",
    "true_accuracy": "Accuracy when a text must also {truth}. Other falsehoods go unnoticed.",
    "accuracy_without_memory": "The accuracy of the same listener when it is told no earlier turn.",
    "partner_accuracy": "The accuracy of the partner in self-play. It took part, so it is no fair judge.",
    "reused": "The percentage of a text's words that its dialogue has used for the same target before.",
    "divergence": "How far other pairs' texts for the same target differ, from 0 to 100 (no shared word).",
    "shortening_after_hit": "How much shorter a text is than the last one for its target, if that was "
    "understood. The columns for a miss and for a new partner cover the other cases.",
    "refused": "The percentage of items that the speaker refused, or answered with no text.",
    "position_bias": "By how many points more often than chance the listener picks the option that is shown "
    "first. Each option takes each place, so this does not favour the target.",
    "nonsense": "The percentage of the listener's answers that name none of the options.",
    "slot_error": "Wrong, missing, added and repeated slots, in percent of all the inputs' slots.",
    "chair_s": "The percentage of texts that name an absent object. CHAIRi counts mentions, not texts.",
    "mentions": "How many checkable things a text names, on average. Fewer give fewer chances to err.",
    "contradicted": "The percentage of texts that people's references contradict, as a model judges it.",
    "surprisal": "How unexpected a text is to a language model, in nats per token. Garbled text scores high.",
    "bleu4": "Overlap with people's texts in runs of up to four words. ROUGE-L and METEOR are akin to it.",
    "spice": "Overlap with people's texts in the objects, attributes and relations that they name.",
    "mean_cider": "The mean CIDEr of an item's several texts. Scores of single texts take its first.",
    "best_cider": "The highest CIDEr among an item's several texts.",
    "self_bleu": "How much each of an item's several texts overlaps with the others. Low is diverse.",
    "div1": "The distinct words of an item's texts, as a share of their words. Div-2 counts pairs of words.",
    "distinct_texts": "The percentage of an item's texts that remain when repeats are dropped.",
    "types": "The number of distinct words in all of a decoder's texts.",
    "novel": "The percentage of texts that the speaker's training text does not contain.",
    "coverage": "The percentage of the speaker's vocabulary that the texts use.",
    "type_rank": "How rare the distinct words are, as their mean rank by frequency. Token rank counts "
    "every use of a word.",
    "wordnet_depth": "How specific the nouns are, by their mean depth in WordNet.",
    "truncated": "The percentage of texts that were cut at max_length.",
}
# Each is explained if a row's label shows it.
SETTINGS = {
    "mask": "Allows only words whose probability is at least this fraction of the likeliest word's.",
    "word_cost": "What each word takes from a text's score, so that shorter texts are preferred.",
    "length_penalty": "A text's score is divided by its length to this power, which favours long texts.",
    "outputs": "The number of texts for each item. Scores of single texts are about the first.",
}


def terms(section: Section) -> dict[str, str]:
    used = {row.decoder for row in section.rows}
    found = {names.DECODERS[decoder]: text for decoder, text in DECODERS.items() if decoder in used}
    found |= {key: text for key, text in SETTINGS.items() if any(f" {key}=" in r.label for r in section.rows)}
    if rewards := section.context.get("tuned_on"):
        found["tuned_on"] = (
            f"After its usual training, this speaker was tuned to earn these rewards: {rewards}."
        )
    scores = filter(section.scores.__contains__, SCORES)
    return found | {section.score_name(key): SCORES[key].format(truth=section.truth.demand) for key in scores}
