"""Publishing a result: its model card and licence, the HTML report, the Hub upload and the exports."""
