"""A web service whose requests share one Predictor, and so one spending limit, one rate limit and one cache.

    pip install flask waitress
    python examples/web_service.py my-adapter --max-cost 20
    curl --data-binary @photo.jpg http://127.0.0.1:8000/predict

It has no authentication, and anyone who can reach it can spend your money, so put it behind your own gateway.
"""

import argparse

import waitress
from flask import Flask, request

from blackbox_adapt import Adapter, BbadaptError, Predictor
from blackbox_adapt.errors import CapReached


def create_app(predictor: Predictor, abstain_below: float = 0.0) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 30 * 2**20

    @app.post("/predict")
    def predict():
        # Always bytes: a string from a client would be read as a path on this machine.
        (answer,) = predictor.predict([request.get_data()], abstain_below=abstain_below)
        if answer.error:
            return {"error": answer.error}, 422
        return {
            "label": answer.label,
            "confidence": answer.confidence,
            "probabilities": answer.probabilities,
            "fallback": answer.fallback,
        }

    @app.get("/spending")
    def spending():
        return {
            "images_sent": predictor.images_sent,
            "calls": predictor.calls,
            "cost_usd": predictor.cost_usd,
        }

    @app.errorhandler(BbadaptError)
    def unavailable(error):
        # The message names your provider and your folders, so it goes to the log and not to the client.
        app.logger.error("%s", error)
        return {
            "error": "The budget is spent." if isinstance(error, CapReached) else "No model answers."
        }, 503

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("adapter")
    parser.add_argument("--max-cost", type=float, help="US dollars, for as long as the service runs.")
    parser.add_argument("--abstain-below", type=float, default=0.5)
    parser.add_argument("--on-outage", choices=["stop", "local"], default="stop")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()

    adapter = Adapter.load(options.adapter)
    with adapter.predictor(max_cost=options.max_cost, on_outage=options.on_outage) as predictor:
        # Threads, not processes: they share the Predictor, and the models are in memory once.
        app = create_app(predictor, options.abstain_below)
        server = waitress.create_server(app, host="127.0.0.1", port=options.port, threads=16)
        print(f"Serving on http://127.0.0.1:{server.effective_port}", flush=True)
        server.run()


if __name__ == "__main__":
    main()
