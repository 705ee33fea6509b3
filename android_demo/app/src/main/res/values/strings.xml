<?xml version="1.0" encoding="utf-8"?>
<resources>
    <string name="app_name">pocketrank demo</string>
    <string name="subtitle">%s, on one thread</string>

    <string name="opening">Opening the model…</string>
    <string name="classifying">Classifying…</string>
    <string name="racing">Racing on %s…</string>
    <string name="could_not_open">The model could not be opened</string>
    <string name="could_not_classify">The photo could not be classified</string>
    <string name="could_not_race">The race could not be run</string>
    <string name="could_not_share">The results could not be shared</string>
    <string name="dismiss">Dismiss</string>

    <string name="photo">The chosen photo</string>
    <string name="photo_title">Classify a photo</string>
    <string name="photo_hint">The photo stays on this phone.</string>
    <string name="answered">%1$s, %2$s with resizing</string>
    <string name="pick">Choose a photo</string>
    <string name="percent">%.1f%%</string>
    <string name="race_only">This model names no image preprocessing or labels, so it can only be raced.</string>

    <string name="race_title">Race against dense</string>
    <string name="race_hint">Both models are checked against PyTorch’s outputs, and then take turns.</string>
    <string name="race">Start the race</string>
    <string name="share">Share</string>
    <string name="model">This model</string>
    <string name="dense">Dense</string>
    <string name="faster">%.2f× faster</string>
    <string name="slower">%.2f× slower</string>
    <string name="tie">No clear difference</string>
    <string name="failed">Failed</string>
    <string name="interval">Speed-up of %1$.2f× to %2$.2f×, with 95%% confidence</string>
    <string name="alone">There is no dense baseline that runs here.</string>
    <string name="throttled">The phone was hot or saving power, so these times may be slow.</string>
</resources>
