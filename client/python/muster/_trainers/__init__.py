"""What the callbacks for Hugging Face's and Lightning's Trainers are made of."""
